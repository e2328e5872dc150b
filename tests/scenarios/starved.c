/* The heap fails inside a call. A sanitizer has its own malloc, so only the release build runs
 * these. */
#include <dlfcn.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/stall.h"
#include "scenarios/card.h"

/* While these are set, that function fails on this thread, for all but the driver. */
static _Thread_local bool malloc_fails, tsearch_fails;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static bool is_in_driver(const void *caller)
{
	Dl_info info;

	return !dladdr(caller, &info) || strstr(info.dli_fname, "libcuda.so");
}

void *libc_malloc(size_t size) __asm__("__libc_malloc");

GB_EXPORT void *malloc(size_t size)
{
	return malloc_fails && !is_in_driver(__builtin_return_address(0)) ? NULL :
									    libc_malloc(size);
}

GB_EXPORT void *tsearch(const void *key, void **root, int (*compare)(const void *, const void *))
{
	typeof(&tsearch) real = dlsym(RTLD_NEXT, "tsearch");

	return tsearch_fails && !is_in_driver(__builtin_return_address(0)) ?
		       NULL :
		       real(key, root, compare);
}
#endif

/* The memory is released by the free only if no capture is taken to be open. */
static void check_that_memory_is_released(void)
{
	size_t before = gpu_free_bytes();

	CU(cuMemFree_v2(gpu_alloc(BIG)));
	CHECK_EQ(gpu_free_bytes(), before);
}

/* One capture is ended, and the other goes with its stream. */
static void capture(void)
{
	gpu_open(0);
	for (int ended = 0; ended < 2; ended++) {
		CUstream stream = gpu_stream();
		CUgraph graph;

		malloc_fails = true;
		CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
		malloc_fails = false;
		CU(ended ? cuStreamEndCapture(stream, &graph) : cuStreamDestroy_v2(stream));
		check_that_memory_is_released();
	}
}

/* There are more than the shim has room to list. */
static void many_captures(void)
{
	CUstream streams[1100];
	CUgraph graph;

	gpu_open(0);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		streams[i] = gpu_stream();
		CU(cuStreamBeginCapture_v2(streams[i], CU_STREAM_CAPTURE_MODE_RELAXED));
	}
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		/* A wait for the context would break the last. */
		if (i == ARRAY_SIZE(streams) - 1)
			CU(cuMemFree_v2(gpu_alloc(BIG)));
		CU(cuStreamEndCapture(streams[i], &graph));
	}
	check_that_memory_is_released();
}

/* To undo the driver's allocation would be to wait for the GPU. */
static void allocation(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr;

	stall_begin(gpu.stream);
	tsearch_fails = true;
	addr = gpu_alloc(KiB);
	tsearch_fails = false;
	stall_finish(gpu.stream);
	CU(cuMemFree_v2(addr));
}

static const struct test_case cases[] = { CASE(capture), CASE(many_captures), CASE(allocation) };

TEST_MAIN(cases)
