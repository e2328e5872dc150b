/*
 * Stands in for an engine, under whatever name and arguments it is given. Prints the free and the
 * total size.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "accel/static_ggml.h"
#include "common/gpu.h"
#include "common/nvml_extra.h"

/* By this the shim knows a static llama.cpp that has --fit. */
__attribute__((used)) static const char variable_of_fit[] = "LLAMA_ARG_FIT";

#define NVML(name) ((typeof(&(name)))dlsym(nvml, #name))

static void check_nvml_agrees(size_t total)
{
	void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	nvmlMemory_v2_t memory = { .version = nvmlMemory_v2 };
	nvmlDevice_t device;

	CU(NVML(nvmlInitWithFlags)(0));
	CU(NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device));
	CU(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &memory));
	CHECK_EQ(memory.total - memory.reserved, total);
}

static void create(size_t size)
{
	CUmemAllocationProp prop = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				     .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
	CUmemGenericAllocationHandle handle;

	CU(cuMemCreate(&handle, size, &prop, 0));
}

static void ask_without_descriptors(void)
{
	struct rlimit usual;
	size_t total;

	CHECK(!getrlimit(RLIMIT_NOFILE, &usual));
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, usual.rlim_max }));
	CU(cuDeviceTotalMem_v2(&total, 0));
	CHECK(!setrlimit(RLIMIT_NOFILE, &usual));
}

/*
 * Variables have it load a LIBRARY or a GLOBAL_LIBRARY, be SHORT of descriptors at first, OPEN a
 * list of files late, have an ODD ggml, and ALLOCATE or CREATE so many bytes.
 */
static void play(void)
{
	const char *size = getenv("ALLOCATE"), *created = getenv("CREATE");
	const char *odd = getenv("ODD") ?: "none";
	size_t avail, total;
	CUcontext ctx;

	if (getenv("LIBRARY"))
		CHECK(dlopen(getenv("LIBRARY"), RTLD_NOW));
	if (getenv("GLOBAL_LIBRARY"))
		CHECK(dlopen(getenv("GLOBAL_LIBRARY"), RTLD_NOW | RTLD_GLOBAL));
	CU(cuInit(0));
	CU(cuDevicePrimaryCtxRetain(&ctx, 0));
	if (getenv("SHORT"))
		ask_without_descriptors();
	CU(cuDeviceTotalMem_v2(&total, 0));
	CU(cuCtxSetCurrent(ctx));
	if (!strcmp(odd, "late"))
		CU(cuMemGetInfo_v2(&avail, &total));
	static_ggml_register(odd);
	CU(cuMemGetInfo_v2(&avail, &total));
	static_ggml_run_dry();
	for (char *files = getenv("OPEN"), *file; (file = strsep(&files, ":"));)
		CHECK_GE(open(file, O_RDONLY), 0);
	CU(cuMemGetInfo_v2(&avail, &total));
	printf("%zu %zu\n", avail, total);
	check_nvml_agrees(total);
	if (size)
		gpu_alloc(strtoull(size, NULL, 10));
	if (created)
		create(strtoull(created, NULL, 10));
}

int main(void)
{
	run_on_test_stack(play);
	return 0;
}
