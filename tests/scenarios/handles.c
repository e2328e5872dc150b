/* The program's own cuMemCreate. llama.cpp grows a pool with it, and aborts if it is refused. */
#include "scenarios/card.h"

#define POOL_SPACE GiB
#define STEP (4 * MiB)

static CUdeviceptr reserve(void)
{
	CUdeviceptr addr;

	CU(cuMemAddressReserve(&addr, POOL_SPACE, 0, 0, 0));
	return addr;
}

static CUmemAllocationProp in_vram(void)
{
	return gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0);
}

static void pool_grows_after_spill(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr weights = gpu_alloc(BIG), pool = reserve();
	size_t before = gpu_free_bytes(), size = 0;
	CUresult err;

	gpu_fill(&gpu, weights, BIG, 1);
	while (!(err = gpu_try_map(0, pool + size, STEP, in_vram()))) {
		gpu_fill(&gpu, pool + size, STEP, 2 + size / sizeof(u64));
		size += STEP;
		CHECK_EQ(gpu_free_bytes(), sub_floor(before, size));
		/* It is hotter than the weights, so it gets VRAM until it has all there is. */
		if (size <= CARD_VRAM - CARD_SLACK)
			CHECK_EQ(gpu_bytes_in_ram(pool, size), 0);
	}
	CHECK_EQ(err, CUDA_ERROR_OUT_OF_MEMORY);
	CHECK_GE(size, before);
	CHECK(gpu_holds(&gpu, weights, BIG, 1));
	CHECK(gpu_holds(&gpu, pool, size, 2));

	CU(cuMemUnmap(pool, size));
	CU(cuMemAddressFree(pool, POOL_SPACE));
	CHECK_EQ(gpu_free_bytes(), before);
	CU(cuMemFree_v2(weights));
	gpu_close(&gpu);
	check_nothing_is_left();
	check_budgets_were_kept();
}

/* The first spill brings the backend's self-test, which synchronises. */
static void pool_spills_first_in_capture(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr pool = reserve();
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	for (size_t size = 0; size < BIG; size += STEP)
		CU(gpu_try_map(0, pool + size, STEP, in_vram()));
	gpu_fill(&gpu, pool, BIG, 1);
	exec = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(exec, gpu.stream));
	CHECK(gpu_holds(&gpu, pool, BIG, 1));
}

static void check_counted_until_last_use(CUdeviceptr pool)
{
	CUmemAllocationProp prop = in_vram();
	CUmemGenericAllocationHandle handle, retained;
	size_t before = gpu_free_bytes();

	CU(cuMemCreate(&handle, STEP, &prop, 0));
	CU(cuMemMap(pool, STEP, 0, handle, 0));
	CU(cuMemMap(pool + STEP, STEP, 0, handle, 0));
	CU(cuMemRetainAllocationHandle(&retained, (void *)pool));
	CU(cuMemRelease(handle));
	CU(cuMemUnmap(pool, STEP));
	CU(cuMemRelease(retained));
	CHECK_EQ(gpu_free_bytes(), before - STEP);
	CU(cuMemUnmap(pool + STEP, STEP));
	CHECK_EQ(gpu_free_bytes(), before);
}

static void accounting(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr pool = reserve();
	size_t before = gpu_free_bytes();

	check_counted_until_last_use(pool);

	/* Host-located memory, as NCCL makes it, is not the shim's to count. */
	CU(gpu_try_map(0, pool, STEP, gpu_memory_at(CU_MEM_LOCATION_TYPE_HOST_NUMA, 0)));
	gpu_fill(&gpu, pool, STEP, 1);
	CHECK(gpu_holds(&gpu, pool, STEP, 1));
	CHECK_EQ(gpu_free_bytes(), before);
	CU(cuMemUnmap(pool, STEP));
	CHECK_EQ(gpu_free_bytes(), before);
}

static const struct test_case cases[] = {
	CASE(pool_grows_after_spill),
	CASE(pool_spills_first_in_capture),
	CASE(accounting),
};

TEST_MAIN(cases)
