#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/loader.h"

struct gb_driver gb_cu;

#define BIND(name, suffix, ...) found.name##suffix = gb_lookup(handle, #name #suffix);
#define BIND_WITH_TWIN(name, suffix, version, twin, ...)       \
	found.name##suffix = gb_lookup(handle, #name #suffix); \
	found.name##suffix##twin = gb_lookup(handle, #name #suffix #twin);

bool gb_driver_bind(void)
{
	static pthread_mutex_t publish_lock = PTHREAD_MUTEX_INITIALIZER;
	static atomic_bool bound;
	struct gb_driver found;
	void *handle;

	if (bound)
		return true;

	/* Never closed: gb_cu must stay valid if the program drops its own reference. */
	handle = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	if (!handle) {
		dlerror();
		return false;
	}

	/* Outside the lock: a constructor, which holds the loader's lock, may call a hook. */
	GB_PLAIN_CALLS(BIND)
	GB_HOOKED_CALLS(BIND)
	GB_STREAM_CALLS(BIND_WITH_TWIN)
	GB_COPY_CALLS(BIND_WITH_TWIN)

	pthread_mutex_lock(&publish_lock);
	if (!bound) {
		gb_cu = found;
		bound = true;
	}
	pthread_mutex_unlock(&publish_lock);
	return true;
}

int gb_driver_version(void)
{
	int version;

	return gb_cu.cuDriverGetVersion(&version) ? 0 : version;
}

int gb_device_attribute(CUdevice dev, CUdevice_attribute attr, int fallback)
{
	int value;

	return gb_cu.cuDeviceGetAttribute(&value, attr, dev) ? fallback : value;
}

unsigned int gb_memory_type(CUdeviceptr addr)
{
	unsigned int type = 0;

	gb_cu.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr);
	return type;
}

CUcontext gb_current_context(void)
{
	CUcontext ctx;

	return gb_cu.cuCtxGetCurrent(&ctx) ? NULL : ctx;
}

void gb_pop_context(void)
{
	CUcontext ctx;

	gb_cu.cuCtxPopCurrent_v2(&ctx);
}

CUstreamCaptureMode gb_relax_capture_mode(void)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	gb_cu.cuThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

void gb_restore_capture_mode(CUstreamCaptureMode mode)
{
	gb_cu.cuThreadExchangeStreamCaptureMode(&mode);
}

bool gb_stream_capturing(CUstream stream)
{
	CUstreamCaptureStatus status;
	cuuint64_t id;

	return !gb_cu.cuStreamGetCaptureInfo(stream, &status, &id) &&
	       status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool gb_event_is_reached(CUevent event, uint64_t milliseconds)
{
	static const struct timespec interval = { .tv_nsec = 20000 };
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	uint64_t limit = gb_now() + milliseconds;
	CUresult err;

	while ((err = gb_cu.cuEventQuery(event)) == CUDA_ERROR_NOT_READY && gb_now() < limit)
		nanosleep(&interval, NULL);
	gb_restore_capture_mode(mode);
	return !err;
}

bool gb_stream_catches_up(CUstream stream, uint64_t milliseconds)
{
	CUevent event;
	bool reached;

	if (gb_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
		return false;
	reached = !gb_cu.cuEventRecord(event, stream) && gb_event_is_reached(event, milliseconds);
	gb_cu.cuEventDestroy_v2(event);
	return reached;
}

CUresult gb_stream_follow(CUstream follower, CUstream leader, CUcontext ctx)
{
	CUresult err = gb_cu.cuCtxPushCurrent_v2(ctx);
	CUevent event = NULL;

	if (err)
		return err;
	err = gb_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
	if (!err)
		err = gb_cu.cuEventRecord(event, leader);
	gb_pop_context();
	if (!err)
		err = gb_cu.cuStreamWaitEvent(follower, event, 0);
	if (event)
		gb_cu.cuEventDestroy_v2(event);
	return err;
}

CUresult gb_launch_own(CUfunction f, unsigned int blocks, unsigned int threads, CUstream stream,
		       void *arg)
{
	return gb_cu.cuLaunchKernel(f, blocks, 1, 1, threads, 1, 1, 0, stream, &arg, NULL);
}
