/* Describes the first GPU, measures its link, or occupies it as another program would. */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/size.h"
#include "cuda/abi.h"

#define COPY_SIZE GiB
#define COPIES 32
/* An idle link trains down, and takes a moment to come back. */
#define WARM_UP_COPIES 4
#define STEP_NANOSECONDS 500000000
/* The driver rounds large allocations up to this. */
#define GRANULE (2 * MiB)

static void *driver;

static void *entry(const char *name)
{
	void *function = dlsym(driver, name);

	if (!function)
		errx(1, "the CUDA driver has no %s", name);
	return function;
}

static void check(const char *name, CUresult result)
{
	if (result)
		errx(1, "%s failed with CUDA error %d", name, result);
}

#define CALL(name, params, ...) check(#name, ((CUresult(*) params)entry(#name))(__VA_ARGS__))

static CUdevice open_device(void)
{
	CUcontext ctx;
	CUdevice dev;

	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver)
		errx(1, "no NVIDIA driver: %s", dlerror());
	CALL(cuInit, (unsigned int), 0);
	CALL(cuDeviceGet, (CUdevice *, int), &dev, 0);
	CALL(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice), &ctx, dev);
	CALL(cuCtxSetCurrent, (CUcontext), ctx);
	return dev;
}

static size_t free_vram(void)
{
	size_t avail, total;

	CALL(cuMemGetInfo_v2, (size_t *, size_t *), &avail, &total);
	return avail;
}

static void describe(CUdevice dev)
{
	char name[256], bus_id[32];

	CALL(cuDeviceGetName, (char *, int, CUdevice), name, sizeof(name), dev);
	CALL(cuDeviceGetPCIBusId, (char *, int, CUdevice), bus_id, sizeof(bus_id), dev);
	printf("name %s\nbus_id %s\nfree %zu\n", name, bus_id, free_vram());
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void measure_link(void)
{
	CUdeviceptr device;
	double best = 0, total = 0;
	void *host;

	CALL(cuMemAlloc_v2, (CUdeviceptr *, size_t), &device, COPY_SIZE);
	CALL(cuMemHostAlloc, (void **, size_t, unsigned int), &host, COPY_SIZE, 0);
	memset(host, 0x5a, COPY_SIZE);

	for (int i = -WARM_UP_COPIES; i < COPIES; i++) {
		double start = seconds(), speed;

		CALL(cuMemcpyHtoD_v2, (CUdeviceptr, const void *, size_t), device, host, COPY_SIZE);
		CALL(cuStreamSynchronize, (CUstream), NULL);
		speed = (double)COPY_SIZE / (seconds() - start);
		if (speed > best)
			best = speed;
		if (i >= 0)
			total += 1 / speed;
	}
	printf("best %.0f\nmean %.0f\n", best, COPIES / total);
}

static void stay(void)
{
	fflush(stdout);
	while (getchar() != EOF)
		;
}

static void hold_all_but(size_t leave)
{
	size_t avail = free_vram();
	size_t size = round_down(sub_floor(avail, leave), GRANULE);
	CUdeviceptr held;

	if (avail < leave)
		errx(1, "cannot leave %s: only %s is free", GB_SIZE(leave), GB_SIZE(avail));
	if (size)
		CALL(cuMemAlloc_v2, (CUdeviceptr *, size_t), &held, size);
	printf("held %zu\nfree %zu\n", size, free_vram());
	stay();
}

/* As a game does while it loads. It stops at the first refusal, and never tries again. */
static void take_in_steps(size_t step, size_t size)
{
	static const struct timespec pause = { .tv_nsec = STEP_NANOSECONDS };
	CUresult (*allocate)(CUdeviceptr *, size_t) = entry("cuMemAlloc_v2");
	CUdeviceptr held;
	size_t taken;

	for (taken = 0; taken < size; taken += step)
		if (nanosleep(&pause, NULL) || allocate(&held, step))
			break;
	printf("taken %zu\n", taken);
	stay();
}

static size_t size_in(const char *text)
{
	size_t size;

	if (!gb_parse_size(text, &size))
		errx(2, "bad size \"%s\": expected a unit, as in 12G or 512M", text);
	return size;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "describe")) {
		describe(open_device());
	} else if (argc == 2 && !strcmp(argv[1], "link")) {
		open_device();
		measure_link();
	} else if (argc == 3 && !strcmp(argv[1], "hold")) {
		size_t leave = size_in(argv[2]);

		open_device();
		hold_all_but(leave);
	} else if (argc == 4 && !strcmp(argv[1], "take")) {
		size_t step = size_in(argv[2]), size = size_in(argv[3]);

		open_device();
		take_in_steps(step, size);
	} else {
		fputs("usage: card describe   print the GPU's name, bus id and free bytes\n"
		      "       card link       print the speed of copies from pinned RAM\n"
		      "       card hold SIZE  hold all but SIZE of VRAM until stdin closes\n"
		      "       card take STEP SIZE  the same for SIZE, taken a STEP each half second\n",
		      stderr);
		return 2;
	}
	return 0;
}
