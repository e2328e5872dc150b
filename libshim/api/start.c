#include "api/start.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/loader.h"
#include "base/shim.h"
#include "budget/budget.h"

int gb_api_fail(struct gb_api_error *error, int code, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(error->text, sizeof(error->text), fmt, args);
	va_end(args);
	return -code;
}

/* libgreenboost.so loads it RTLD_LOCAL, where the program's own handle does not look. */
bool gb_shim_preloaded(void)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	bool found = gb_lookup(program, GB_API_SYMBOL);

	dlclose(program);
	return found;
}

int gb_api_configure(struct gb_api_error *error)
{
	if (gb_shim_configured())
		return 0;
	if (gb_shim_may_serve())
		return gb_api_fail(
			error, ENOMEM,
			"there is no free descriptor or no memory to read the options with");
	if (gb_options.enable == GB_ENABLE_OFF)
		return gb_api_fail(
			error, ENOTSUP,
			"GreenBoost is turned off, by GREENBOOST_ENABLE or a config file");
	return gb_api_fail(error, EINVAL, "%s", gb_shim_problem);
}

/* The driver is never closed. The shim's table has no cuInit, so that no hook can call it. */
static int count_gpus(struct gb_api_error *error)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	CUresult (*init)(unsigned int flags), (*get_count)(int *count);
	CUresult err;
	int count = 0;

	if (!driver)
		return gb_api_fail(error, ENODEV, "there is no NVIDIA driver: %s", dlerror());
	init = gb_lookup(driver, "cuInit");
	get_count = gb_lookup(driver, "cuDeviceGetCount");
	if (!init || !get_count || !gb_driver_bind())
		return gb_api_fail(error, ENODEV, "libcuda.so.1 is not an NVIDIA driver");

	err = init(0);
	if (!err)
		err = get_count(&count);
	if (err && err != CUDA_ERROR_NO_DEVICE)
		return gb_api_fail(error, ENODEV, "the NVIDIA driver cannot start (CUDA error %d)",
				   err);
	return count ? count : gb_api_fail(error, ENODEV, "there is no GPU that CUDA can see");
}

int gb_api_start(int device, struct gb_api_error *error)
{
	static atomic_int known;
	int err = gb_api_configure(error), count = known;

	if (err)
		return err;
	if (gb_devices_inherited)
		return gb_api_fail(
			error, ENODEV,
			"this process was forked after CUDA had started, and cannot use it");
	if (!count) {
		gb_unhooked = !gb_shim_preloaded();
		count = count_gpus(error);
	}
	if (count < 0)
		return count;
	known = count;
	if (!gb_shim_enabled(gb_driver_version))
		return gb_api_fail(error, ENOTSUP, "this NVIDIA driver is older than 525");
	if (device < 0 || device >= count)
		return gb_api_fail(error, ENODEV, "there is no GPU %d: CUDA sees %d", device,
				   count);
	if (device >= GB_MAX_DEVICES)
		return gb_api_fail(error, ENOTSUP, "only the first %d GPUs can be used",
				   GB_MAX_DEVICES);
	return 0;
}

/* One reference is kept for good; a new one revives the context after a reset. */
int gb_api_push_primary(CUdevice device, struct gb_api_error *error)
{
	static atomic_bool retained[GB_MAX_DEVICES];
	CUcontext ctx;
	CUresult err = gb_cu.cuDevicePrimaryCtxRetain(&ctx, device);

	if (!err) {
		if (atomic_exchange(&retained[device], true))
			gb_cu.cuDevicePrimaryCtxRelease_v2(device);
		gb_primaries[device] = ctx;
		err = gb_cu.cuCtxPushCurrent_v2(ctx);
	}
	if (!err)
		return 0;
	return gb_api_fail(error, err == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO,
			   "GPU %d gave no context (CUDA error %d)", device, err);
}
