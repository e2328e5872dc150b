/* After a context is lost, as by a fault or a bad resume, every call gets the driver's error. */
#include <unistd.h>

#include "scenarios/card.h"

/* Long enough for the watcher to look several times. */
#define A_WHILE 300000

static CUresult lose_context(const struct gpu *gpu)
{
	CUdeviceptr nowhere;
	CUresult err;

	CU(cuMemAddressReserve(&nowhere, GRANULE, 0, 0, 0));
	gpu_try_fill(gpu, gpu->stream, nowhere, GRANULE, 1);
	err = cuCtxSynchronize();
	CHECK(err && err != CUDA_ERROR_OUT_OF_MEMORY);
	return err;
}

static void allocations_fail(const struct gpu *gpu, CUresult lost)
{
	static const size_t sizes[] = { KiB, HOT, BIG, CARD_VRAM + CARD_RAM, (size_t)1 << 40 };
	CUmemAllocationProp prop = gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, gpu->dev);
	CUmemGenericAllocationHandle handle;
	size_t avail, total;
	CUdeviceptr addr;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		CHECK_EQ(cuMemAlloc_v2(&addr, sizes[i]), lost);
		CHECK_EQ(cuMemAllocAsync(&addr, sizes[i], gpu->stream), lost);
	}
	CHECK_EQ(cuMemCreate(&handle, CARD_VRAM + GRANULE, &prop, 0), lost);
	CHECK_EQ(cuMemGetInfo_v2(&avail, &total), lost);
}

/* A real driver recovers from a fault only in a new process. */
static void works_after_a_reset(void)
{
	struct gpu gpu;
	CUdeviceptr addr;

	if (!on_simulator())
		return;
	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = gpu_open(0);
	addr = gpu_alloc(BIG);
	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
}

static void before_any_spill(void)
{
	struct gpu gpu = gpu_open(0);

	allocations_fail(&gpu, lose_context(&gpu));
	works_after_a_reset();
}

static void after_a_spill(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(BIG), hot = gpu_alloc(HOT);
	CUresult lost = lose_context(&gpu);
	u64 word;

	usleep(A_WHILE);
	allocations_fail(&gpu, lost);
	CHECK_EQ(gpu_try_fill(&gpu, gpu.stream, addr, BIG, 1), lost);
	CHECK_EQ(cuMemcpyDtoH_v2(&word, addr + BIG - sizeof(word), sizeof(word)), lost);
	CHECK_EQ(cuMemsetD8_v2(addr, 0, BIG), lost);
	CHECK_EQ(cuMemFree_v2(hot), lost);
	CHECK_EQ(cuMemFree_v2(addr), lost);
	works_after_a_reset();
}

static const struct test_case cases[] = { CASE(before_any_spill), CASE(after_a_spill) };

TEST_MAIN(cases)
