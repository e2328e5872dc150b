/* Memory that other GPUs lend. The first argument is the GPU that borrows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scenarios/card.h"

static struct gpu open_borrower(void)
{
	struct gpu gpu = gpu_open((int)case_number(0));
	int count;

	CU(cuDeviceGetCount(&count));
	if (count < 2)
		skip_case("needs two GPUs");
	return gpu;
}

/* Takes all that is reported free, and prints who holds each granule, hottest first. */
static void take_all(void)
{
	struct gpu gpu = open_borrower();
	size_t size = round_down(gpu_free_bytes(), GRANULE);
	CUdeviceptr addr = gpu_alloc(size), more;

	gpu_fill(&gpu, addr, size, 1);
	CHECK(gpu_holds(&gpu, addr, size, 1));
	for (size_t at = 0; at < size; at += GRANULE)
		putchar(gpu_holder_of(addr + at));
	CHECK_LE(gpu_free_bytes(), GRANULE);
	CHECK_EQ(cuMemAlloc_v2(&more, BIG), CUDA_ERROR_OUT_OF_MEMORY);
	CHECK(gpu_holds(&gpu, addr, size, 1));
	CU(cuMemFree_v2(addr));
	gpu_close(&gpu);
	check_nothing_is_left();
}

static void looks_like_one_allocation(void)
{
	struct gpu gpu = open_borrower();
	CUdeviceptr addr = gpu_alloc(BIG), last = addr + BIG - 1, base;
	unsigned char *host = malloc(BIG);
	size_t size;
	int ordinal;

	CHECK(host && gpu_holder_of(last) == '1');
	CU(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, last));
	CHECK_EQ(ordinal, gpu.dev);
	CU(cuMemGetAddressRange_v2(&base, &size, last));
	CHECK(base == addr && size == BIG);

	gpu_fill(&gpu, addr, BIG, 2);
	CU(cuStreamSynchronize(gpu.stream));
	CU(cuMemcpyDtoH_v2(host, addr, BIG));
	CU(cuMemsetD8_v2(addr, 0, BIG));
	CU(cuMemcpyHtoD_v2(addr, host, BIG));
	CU(cuCtxSynchronize());
	CHECK(gpu_holds(&gpu, addr, BIG, 2));
	free(host);
}

static void counted_once(void)
{
	struct gpu gpu = open_borrower(), lender;
	size_t before, total, card;
	CUdeviceptr addr;

	CU(cuDeviceTotalMem_v2(&card, gpu.dev));
	CU(cuMemGetInfo_v2(&before, &total));
	CHECK_EQ(total, card);
	CHECK_EQ(total, 2 * CARD_VRAM + CARD_RAM);
	CHECK_EQ(round_up(before, GRANULE), 2 * (CARD_VRAM - CARD_SLACK) + CARD_RAM);
	addr = gpu_alloc(BIG);
	CHECK_EQ(gpu_free_bytes(), before - BIG);

	/* The program may still use the lender, and then there is less to lend. */
	lender = gpu_open(1);
	CU(cuMemGetInfo_v2(&card, &total));
	CHECK(card == 0 && total == CARD_VRAM);
	gpu_fill(&lender, gpu_alloc(HOT), HOT, 3);
	CU(cuCtxSetCurrent(gpu.ctx));
	CU(cuMemFree_v2(addr));
	CHECK_EQ(gpu_free_bytes(), before - HOT - GRANULE);
}

static void moves_out_and_back(void)
{
	struct gpu gpu = open_borrower();
	CUdeviceptr cold = gpu_alloc(BIG), hot[4];
	size_t lent = gpu_bytes_on(1, cold, BIG);

	gpu_fill(&gpu, cold, BIG, 4);
	for (size_t i = 0; i < ARRAY_SIZE(hot); i++) {
		hot[i] = gpu_alloc(HOT);
		CHECK_EQ(gpu_bytes_on(gpu.dev, hot[i], HOT), HOT);
	}
	CHECK_GE(gpu_bytes_on(1, cold, BIG), lent + HOT);
	CHECK_GE(gpu_bytes_in_ram(cold, BIG), GRANULE);
	CHECK(gpu_holds(&gpu, cold, BIG, 4));

	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		CU(cuMemFree_v2(hot[i]));
	for (int launch = 0; launch < 8; launch++)
		CHECK(gpu_holds(&gpu, cold, BIG, 4));
	CHECK_EQ(gpu_bytes_in_ram(cold, BIG), 0);
	CHECK_EQ(gpu_bytes_on(1, cold, BIG), lent);
}

static void lender_is_reset(void)
{
	struct gpu gpu = open_borrower();
	CUdeviceptr addr = gpu_alloc(BIG);
	size_t before = gpu_free_bytes();

	gpu_fill(&gpu, addr, BIG, 5);
	CU(cuDevicePrimaryCtxReset_v2(1));
	CHECK_EQ(gpu_free_bytes(), before);
	CHECK(gpu_holds(&gpu, addr, BIG, 5));
}

static const struct test_case cases[] = {
	CASE(take_all),		  CASE(looks_like_one_allocation), CASE(counted_once),
	CASE(moves_out_and_back), CASE(lender_is_reset),
};

TEST_MAIN(cases)
