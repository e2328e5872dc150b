/* Small allocations on a card that is full of memory which cannot move. */
#include "api/checks.h"
#include "common/random.h"
#include "scenarios/card.h"

#define MANY 3000
#define LIVE 200

struct allocation {
	CUdeviceptr addr;
	size_t size;
	u64 seed;
};

static struct gpu gpu;

/* It ends with one allocation that has spilled, which is returned. */
static CUdeviceptr fill_card(void)
{
	CUdeviceptr addr;

	gpu = gpu_open(0);
	do
		addr = gpu_alloc(MiB);
	while (gpu_is_native(addr));
	return addr;
}

/* With a granule each, they would take far more than the RAM budget in all. */
static void share_granules(void)
{
	static CUdeviceptr addrs[MANY];

	CU(cuMemFree_v2(fill_card()));
	if (case_number(0))
		CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_RAM), GREENBOOST_ROLE_AUTO);
	for (size_t i = 0; i < MANY; i++) {
		addrs[i] = gpu_alloc(4 * KiB);
		gpu_fill(&gpu, addrs[i], 4 * KiB, i);
	}
	CHECK_LE(stats_now().ram_bytes, round_up(MANY * 4 * KiB, GRANULE));
	for (size_t i = 0; i < MANY; i++)
		gpu_compare(&gpu, addrs[i], 4 * KiB, i);
	CHECK(gpu_verdict(&gpu));
	for (size_t i = 0; i < MANY; i++)
		CU(cuMemFree_v2(addrs[i]));
	CHECK_EQ(stats_now().ram_bytes, 0);
}

static unsigned long long id_of(CUdeviceptr addr)
{
	unsigned long long id;

	CU(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, addr));
	return id;
}

static void each_is_an_allocation_of_its_own(void)
{
	CUdeviceptr first, second, base;
	unsigned long long id;
	size_t size;

	fill_card();
	do
		first = gpu_alloc(300 * KiB);
	while (gpu_is_native(first));
	second = gpu_alloc(400 * KiB);

	CU(cuMemGetAddressRange_v2(&base, &size, second + 100));
	CHECK_EQ(base, second);
	CHECK_EQ(size, 400 * KiB);
	id = id_of(second);
	CHECK(id != id_of(first));

	CHECK_EQ(cuMemsetD8_v2(first, 0, 513 * KiB), CUDA_ERROR_INVALID_VALUE);
	CU(cuMemsetD8_v2(first, 0, 300 * KiB));
	CHECK_EQ(cuMemFree_v2(second + 512), CUDA_ERROR_INVALID_VALUE);
	CU(cuMemFree_v2(second));
	CHECK_EQ(cuMemFree_v2(second), CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(gpu_alloc(400 * KiB), second);
	CHECK(id != id_of(second));
}

/* Each is checked by work that is still queued when it is freed, and its slot given out again. */
static void come_and_go(void)
{
	static struct allocation live[LIVE];
	uint64_t random = case_number(0);

	fill_card();
	for (u64 round = 1; round <= 4 * LIVE; round++) {
		struct allocation *one = &live[random_below(&random, LIVE)];
		size_t words = 1 + random_below(&random, (size_t)1 << random_below(&random, 17));

		if (one->addr) {
			gpu_compare(&gpu, one->addr, one->size, one->seed);
			CU(round % 2 ? cuMemFree_v2(one->addr) :
				       cuMemFreeAsync(one->addr, gpu.stream));
		}
		*one = (struct allocation){ gpu_alloc(words * sizeof(u64)), words * sizeof(u64),
					    round };
		CHECK_EQ(one->addr % 512, 0);
		gpu_fill(&gpu, one->addr, one->size, one->seed);
	}
	CHECK(gpu_verdict(&gpu));
	CHECK(stats_now().ram_bytes);

	CU(cuDevicePrimaryCtxReset_v2(0));
	CHECK_EQ(stats_now().ram_bytes, 0);
	check_nothing_is_left();
	fill_card();
	for (size_t i = 0; i < LIVE; i++)
		gpu_fill(&gpu, gpu_alloc(KiB << i % 10), KiB << i % 10, i);
	CU(cuStreamSynchronize(gpu.stream));
}

static const struct test_case cases[] = {
	CASE(share_granules),
	CASE(each_is_an_allocation_of_its_own),
	CASE(come_and_go),
};

TEST_MAIN(cases)
