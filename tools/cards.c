#include "cards.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cuda_abi.h"
#include "base/loader.h"

/* gb_lookup() gets past the shim, which may be preloaded into this command too. */
static size_t ask_driver(size_t totals[GB_MAX_DEVICES])
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	CUresult (*init)(unsigned int) = driver ? gb_lookup(driver, "cuInit") : NULL;
	CUresult (*total)(size_t *, CUdevice) =
		driver ? gb_lookup(driver, "cuDeviceTotalMem_v2") : NULL;
	CUdevice count = 0;

	if (!init || !total || init(0))
		return 0;
	while (count < GB_MAX_DEVICES && !total(&totals[count], count))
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
