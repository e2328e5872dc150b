/*
 * An ordinary CUDA program that fills memory with a kernel and checks it with another. Under
 * greenboost run it can ask for more than the card, or its --vram budget, holds.
 *
 * usage: demo [SIZE]      With no size it only says, by its status, whether there is a GPU.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/size.h"
#include "common/cuda_extra.h"
#include "cuda/driver.h"
#include "tiers/pattern_kernels.h"

GB_EMBED_TEXT(pattern_ptx, "libshim/tiers/pattern_kernels.ptx");

#define MUST(call) must(call, #call)

static void must(CUresult err, const char *what)
{
	if (!err)
		return;
	fprintf(stderr, "demo: %s gave CUDA error %d\n", what, err);
	exit(EXIT_FAILURE);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Returns the speed in GB/s. */
static double run(CUmodule module, const char *name, struct gb_pattern pattern)
{
	CUfunction kernel;
	double start;

	MUST(cuModuleGetFunction(&kernel, module, name));
	start = now();
	MUST(cuLaunchKernel(kernel, GB_PATTERN_BLOCKS, 1, 1, GB_PATTERN_THREADS, 1, 1, 0, NULL,
			    (void *[]){ &pattern }, NULL));
	MUST(cuCtxSynchronize());
	return (double)(pattern.count * sizeof(u64)) / (now() - start) / 1e9;
}

static bool fill_and_check(size_t size, bool simulated)
{
	CUdeviceptr words, verdict;
	struct gb_pattern pattern;
	double written, read;
	CUmodule module;
	u32 wrong;

	MUST(cuModuleLoadData(&module, pattern_ptx));
	MUST(cuMemAlloc_v2(&verdict, sizeof(wrong)));
	MUST(cuMemsetD32_v2(verdict, 0, 1));
	MUST(cuMemAlloc_v2(&words, size));
	pattern = (struct gb_pattern){ (u64 *)words, size / sizeof(u64), 1, (u32 *)verdict };

	/* The first launch also pays for the shim's final placement. */
	run(module, "gb_pattern_fill", pattern);
	pattern.seed++;
	written = run(module, "gb_pattern_fill", pattern);
	read = run(module, "gb_pattern_check", pattern);
	MUST(cuMemcpyDtoH_v2(&wrong, verdict, sizeof(wrong)));
	MUST(cuMemFree_v2(words));
	MUST(cuMemFree_v2(verdict));

	printf("Filled %s and read it back: %s.\n", GB_SIZE(size),
	       wrong ? "SOME OF IT IS WRONG" : "every byte is right");
	if (!wrong && !simulated)
		printf("Over VRAM and RAM together: %.1f GB/s written, %.1f GB/s read.\n", written,
		       read);
	return !wrong;
}

int main(int argc, char **argv)
{
	size_t size = 0;
	char name[256];
	CUcontext ctx;
	CUdevice dev;

	if (argc > 2 || (argc == 2 && (!gb_parse_size(argv[1], &size) || size < sizeof(u64)))) {
		fputs("usage: demo [SIZE], as in demo 512M\n", stderr);
		return 2;
	}
	MUST(cuInit(0));
	MUST(cuDeviceGet(&dev, 0));
	if (!size)
		return EXIT_SUCCESS;

	MUST(cuDeviceGetName(name, sizeof(name), dev));
	MUST(cuDevicePrimaryCtxRetain(&ctx, dev));
	MUST(cuCtxSetCurrent(ctx));
	printf("Asking for %s on: %s\n", GB_SIZE(size), name);
	fflush(stdout);
	return fill_and_check(size, strstr(name, "Simulated")) ? EXIT_SUCCESS : EXIT_FAILURE;
}
