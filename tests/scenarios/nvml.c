/* NVML must tell of the same card as CUDA does. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/nvml_extra.h"
#include "scenarios/card.h"

static void *library;

#define NVML(name) ((typeof(&(name)))dlsym(library, #name))

/* The argument is "handle", or "default" to find names as a program that links to NVML does. */
static void load(void)
{
	library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_GLOBAL);
	CHECK(library);
	if (!strcmp(case_arg(0), "default"))
		library = RTLD_DEFAULT;
}

static nvmlDevice_t start(void)
{
	nvmlDevice_t device;

	CU(NVML(nvmlInitWithFlags)(0));
	CU(NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device));
	return device;
}

/* Asks in both forms, which must agree. */
static nvmlMemory_t ask(nvmlDevice_t device)
{
	nvmlMemory_v2_t newer = { .version = nvmlMemory_v2 };
	nvmlMemory_t older;

	CU(NVML(nvmlDeviceGetMemoryInfo)(device, &older));
	CU(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &newer));
	CHECK(newer.total == older.total && newer.free == older.free);
	CHECK_EQ(older.free + older.used, older.total);
	CHECK_EQ(newer.free + newer.used + newer.reserved, newer.total);
	return older;
}

static void check_agrees(nvmlDevice_t device)
{
	nvmlMemory_t memory = ask(device);
	size_t avail, total;

	CU(cuMemGetInfo_v2(&avail, &total));
	CHECK_EQ(memory.free, avail);
	CHECK_EQ(memory.total, total);
	CU(cuDeviceTotalMem_v2(&total, 0));
	CHECK_EQ(memory.total, total);
}

/* As an engine's discovery does: asks in every way, and allocates nothing. */
static void discover(void)
{
	nvmlDevice_t device;
	nvmlMemory_t early;
	CUcontext ctx;

	load();
	device = start();
	early = ask(device);
	CHECK_EQ(cuCtxGetCurrent(&ctx), CUDA_ERROR_NOT_INITIALIZED);
	CU(cuInit(0));
	CHECK_EQ(ask(device).free, early.free);
	CU(cuCtxGetCurrent(&ctx));
	CHECK(!ctx);

	CU(cuDevicePrimaryCtxRetain(&ctx, 0));
	CU(cuCtxSetCurrent(ctx));
	check_agrees(device);
	CHECK_EQ(ask(device).total, early.total);
	if (on_simulator())
		CHECK_EQ(sim_peak_bytes_held(0) + sim_peak_bytes_held(SIM_HOST), 0);
}

static void follows_allocations(void)
{
	static const size_t sizes[] = { HOT, BIG, 3 * HOT };
	CUdeviceptr addrs[ARRAY_SIZE(sizes)];
	nvmlDevice_t device;
	size_t left;

	load();
	device = start();
	gpu_open(0);
	left = ask(device).free;
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		addrs[i] = gpu_alloc(sizes[i]);
		CHECK_EQ(ask(device).free, left -= sizes[i]);
		check_agrees(device);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		CU(cuMemFree_v2(addrs[i]));
		CHECK_EQ(ask(device).free, left += sizes[i]);
	}
}

/* A child cannot use its parent's CUDA, so it is told of the real card. */
static void in_a_forked_child(void)
{
	nvmlDevice_t device;
	nvmlMemory_t real;
	pid_t child;
	int status;

	load();
	device = start();
	gpu_open(0);
	gpu_alloc(BIG);
	CHECK_EQ(ask(device).total, CARD_VRAM + CARD_RAM);
	child = fork();
	/* Asked once: what is really free changes with other processes. */
	if (!child)
		_exit(NVML(nvmlDeviceGetMemoryInfo)(start(), &real) ||
		      real.total == CARD_VRAM + CARD_RAM);
	CHECK(waitpid(child, &status, 0) == child && !status);
}

/* Prints the results of calls that are wrong or early, to compare with and without the shim. */
static void odd_calls(void)
{
	nvmlMemory_v2_t unversioned = { 0 };
	nvmlDevice_t device;
	nvmlMemory_t memory;

	load();
	printf("%d ", NVML(nvmlDeviceGetMemoryInfo)(NULL, &memory));
	device = start();
	printf("%d ", NVML(nvmlDeviceGetMemoryInfo)(NULL, &memory));
	printf("%d ", NVML(nvmlDeviceGetMemoryInfo)(device, NULL));
	printf("%d ", NVML(nvmlDeviceGetMemoryInfo_v2)(device, NULL));
	printf("%d ", NVML(nvmlDeviceGetMemoryInfo_v2)(device, &unversioned));
	printf("%llu ", unversioned.total);
	CHECK(!dlerror() && !dlsym(library, "nvmlNoSuchCall") && dlerror());
}

static const struct test_case cases[] = { CASE(discover), CASE(follows_allocations),
					  CASE(in_a_forked_child), CASE(odd_calls) };

TEST_MAIN(cases)
