#include "cards.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/driver.h"
#include "base/loader.h"

/* gb_lookup() gets past the shim, which may be preloaded into this command too. */
static bool start_driver(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	CUresult (*init)(unsigned int) = driver ? gb_lookup(driver, "cuInit") : NULL;

	return init && !init(0) && gb_driver_bind();
}

bool gb_card_open(void)
{
	CUcontext ctx;

	return start_driver() && gb_cu.cuGetProcAddress_v2 &&
	       !gb_cu.cuDevicePrimaryCtxRetain(&ctx, 0) && !gb_cu.cuCtxPushCurrent_v2(ctx);
}

static size_t ask_driver(size_t totals[GB_MAX_DEVICES])
{
	CUdevice count = 0;

	if (!start_driver())
		return 0;
	while (count < GB_MAX_DEVICES && !gb_cu.cuDeviceTotalMem_v2(&totals[count], count))
		count++;
	return (size_t)count;
}

/* In a child, so that the program inherits none of the driver's files and signal settings. */
size_t gb_card_sizes(size_t totals[GB_MAX_DEVICES])
{
	ssize_t got = 0;
	int ends[2];
	pid_t child;

	if (pipe(ends))
		return 0;
	child = fork();
	if (!child)
		_exit(write(ends[1], totals, ask_driver(totals) * sizeof(*totals)) < 0);
	close(ends[1]);
	if (child > 0) {
		got = TEMP_FAILURE_RETRY(read(ends[0], totals, GB_MAX_DEVICES * sizeof(*totals)));
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	}
	close(ends[0]);
	return got > 0 ? (size_t)got / sizeof(*totals) : 0;
}
