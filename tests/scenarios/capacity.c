/* What the program is told about memory, and what happens at the limit. */
#include <stdio.h>

#include "scenarios/card.h"

#define MAX_BLOCKS 512

/* Prints the free and the total size. */
static void report(void)
{
	size_t before_context, avail, total;
	CUcontext ctx;

	CU(cuInit(0));
	CU(cuDeviceTotalMem_v2(&before_context, 0));
	CU(cuCtxGetCurrent(&ctx));
	CHECK(!ctx);
	CU(cuDevicePrimaryCtxRetain(&ctx, 0));
	CU(cuCtxSetCurrent(ctx));
	CU(cuMemGetInfo_v2(&avail, &total));
	CHECK_EQ(total, before_context);
	printf("%zu %zu\n", avail, total);
}

/* Prints the results of calls that are wrong or early, to compare with and without the shim. */
static void odd_calls(void)
{
	CUmemAllocationProp prop = gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	CUmemGenericAllocationHandle handle;
	unsigned int flags;
	CUdeviceptr addr;
	size_t size;
	int active;

	printf("%d ", cuDeviceTotalMem_v2(&size, 0));
	printf("%d ", cuMemAlloc_v2(&addr, BIG));
	CU(cuInit(0));
	printf("%d ", cuMemGetInfo_v2(&size, &size));
	printf("%d ", cuMemAlloc_v2(&addr, BIG));
	printf("%d ", cuDeviceTotalMem_v2(&size, 99));
	printf("%d ", cuDeviceTotalMem_v2(NULL, 0));
	CU(cuDeviceTotalMem_v2(&size, 0));
	CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
	CHECK(!active);

	gpu_open(0);
	printf("%d ", cuMemAlloc_v2(&addr, 0));
	printf("%d ", cuMemAlloc_v2(NULL, BIG));
	printf("%d ", cuMemFree_v2(0));
	printf("%d ", cuMemFree_v2((CUdeviceptr)&size));
	printf("%d ", cuMemGetInfo_v2(NULL, &size));
	printf("%d ", cuMemGetInfo_v2(&size, NULL));
	printf("%d ", cuMemCreate(&handle, 1, &prop, 0));
	printf("%d\n", cuMemGetAddressRange_v2(&addr, &size, (CUdeviceptr)&size));
}

/* Takes all that is reported free, in blocks of the given size, and prints how much it was. */
static void take_all(void)
{
	struct gpu gpu = gpu_open(0);
	size_t block = case_number(0), at_first = gpu_free_bytes(), left = at_first, count = 0;
	struct {
		CUdeviceptr addr;
		size_t size;
	} blocks[MAX_BLOCKS];

	for (; left; left -= blocks[count++].size) {
		CHECK(count < MAX_BLOCKS);
		blocks[count].size = min_size(block, left);
		blocks[count].addr = gpu_alloc(blocks[count].size);
		gpu_fill(&gpu, blocks[count].addr, blocks[count].size, count);
	}
	CHECK_EQ(gpu_free_bytes(), 0);
	for (size_t i = 0; i < count; i++)
		CHECK(gpu_holds(&gpu, blocks[i].addr, blocks[i].size, i));
	while (count--)
		CU(cuMemFree_v2(blocks[count].addr));
	CHECK_EQ(gpu_free_bytes(), at_first);
	printf("%zu\n", at_first);
}

static void too_much(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr kept = gpu_alloc(BIG), addr;
	size_t before = gpu_free_bytes();

	gpu_fill(&gpu, kept, BIG, 1);
	CHECK_EQ(cuMemAlloc_v2(&addr, case_number(0)), CUDA_ERROR_OUT_OF_MEMORY);
	CHECK_EQ(gpu_free_bytes(), before);

	addr = gpu_alloc(BIG / 2);
	gpu_fill(&gpu, addr, BIG / 2, 2);
	CHECK(gpu_holds(&gpu, kept, BIG, 1));
	CHECK(gpu_holds(&gpu, addr, BIG / 2, 2));
	CU(cuMemFree_v2(addr));
	CU(cuMemFree_v2(kept));
	gpu_close(&gpu);
	check_nothing_is_left();
}

/* Prints the result of allocating the given size, which must work if it succeeds. */
static void try_alloc(void)
{
	struct gpu gpu = gpu_open(0);
	size_t size = case_number(0);
	CUdeviceptr addr;
	CUresult err = cuMemAlloc_v2(&addr, size);

	if (err) {
		size = MiB;
		addr = gpu_alloc(size);
	}
	gpu_fill(&gpu, addr, size, 1);
	CHECK(gpu_holds(&gpu, addr, size, 1));
	printf("%d\n", err);
}

/* With no --vram: another program, which the shim cannot see, holds most of the card. */
static void shared_card(void)
{
	typeof(cuMemAlloc_v2) *alloc_unseen = gpu_unhooked("cuMemAlloc_v2");
	typeof(cuMemGetInfo_v2) *real_info = gpu_unhooked("cuMemGetInfo_v2");
	struct gpu gpu = gpu_open(0);
	size_t headroom = case_number(0), avail, total;
	CUdeviceptr theirs, addr;

	CU(real_info(&avail, &total));
	CU(alloc_unseen(&theirs, round_down(avail, GRANULE) - CARD_VRAM - headroom));
	addr = gpu_alloc(BIG);
	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	CU(real_info(&avail, &total));
	CHECK_GE(avail, headroom);
	CHECK_LE(avail, headroom + CARD_SLACK + 2 * GRANULE);
}

static const struct test_case cases[] = {
	CASE(report),	CASE(odd_calls), CASE(take_all),
	CASE(too_much), CASE(try_alloc), CASE(shared_card),
};

TEST_MAIN(cases)
