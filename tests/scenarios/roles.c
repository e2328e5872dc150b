/* greenboost_set_role(), under the shim. */
#include <pthread.h>

#include "api/checks.h"

#define SIZE (16 * MiB)

static CUdeviceptr alloc_as(enum greenboost_role role, size_t size)
{
	CUdeviceptr addr;

	CHECK_EQ(greenboost_set_role(role), GREENBOOST_ROLE_AUTO);
	addr = gpu_alloc(size);
	CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_AUTO), role);
	return addr;
}

static void ram_with_each_allocator(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addrs[5], cached;
	size_t pitch;

	/* A pool that has VRAM to spare, and a program that has begun to free into it. */
	gpu_keeping_pool(gpu.dev);
	CU(cuMemAllocAsync(&cached, SIZE, gpu.stream));
	CU(cuMemFreeAsync(cached, gpu.stream));
	CU(cuMemAddressReserve(&addrs[4], SIZE, 0, 0, 0));

	CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_RAM), GREENBOOST_ROLE_AUTO);
	addrs[0] = gpu_alloc(SIZE);
	CU(cuMemAllocPitch_v2(&addrs[1], &pitch, 4096, SIZE / 4096, 4));
	CU(cuMemAllocAsync(&addrs[2], SIZE, gpu.stream));
	CU(cuMemFreeAsync(addrs[2], gpu.stream));
	CU(cuMemAllocAsync(&addrs[2], SIZE, gpu.stream));
	CU(cuMemAllocAsync(&addrs[3], SIZE, gpu.stream));
	CU(gpu_try_map(gpu.dev, addrs[4], SIZE, gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0)));

	for (size_t i = 0; i < ARRAY_SIZE(addrs); i++)
		gpu_fill(&gpu, addrs[i], SIZE, i);
	for (size_t i = 0; i < ARRAY_SIZE(addrs); i++) {
		CHECK(gpu_holds(&gpu, addrs[i], SIZE, i));
		CHECK_EQ(gpu_bytes_in_ram(addrs[i], SIZE), SIZE);
		CU(i < 4 ? cuMemFree_v2(addrs[i]) : cuMemUnmap(addrs[i], SIZE));
	}
	CHECK_EQ(stats_now().ram_bytes, 0);
}

static void ram_never_falls_back(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr all = alloc_as(GREENBOOST_ROLE_RAM, CARD_RAM), addr;

	greenboost_set_role(GREENBOOST_ROLE_RAM);
	CHECK_EQ(cuMemAlloc_v2(&addr, 1), CUDA_ERROR_OUT_OF_MEMORY);
	CU(cuMemAddressReserve(&addr, SIZE, 0, 0, 0));
	CHECK_EQ(gpu_try_map(gpu.dev, addr, SIZE, gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0)),
		 CUDA_ERROR_OUT_OF_MEMORY);
	CU(cuMemFree_v2(all));
}

/* Left to itself, the shim would keep the first for good, and spill the second. */
static void cold_makes_way_and_returns(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr cold = alloc_as(GREENBOOST_ROLE_COLD, 2 * SIZE), usual;

	gpu_fill(&gpu, cold, 2 * SIZE, 1);
	CHECK_EQ(gpu_bytes_in_ram(cold, 2 * SIZE), 0);
	usual = gpu_alloc(3 * SIZE);
	CHECK_EQ(gpu_bytes_in_ram(usual, 3 * SIZE), 0);
	CHECK_GE(gpu_bytes_in_ram(cold, 2 * SIZE), SIZE);
	CU(cuMemFree_v2(usual));
	for (int i = 0; i < 8; i++)
		CHECK(gpu_holds(&gpu, cold, 2 * SIZE, 1));
	CHECK_EQ(gpu_bytes_in_ram(cold, 2 * SIZE), 0);
}

/* Of two large allocations, the shim would give VRAM to the older. */
static void hot_comes_first(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr usual = gpu_alloc(4 * SIZE), hot;

	gpu_fill(&gpu, usual, 4 * SIZE, 1);
	hot = alloc_as(GREENBOOST_ROLE_HOT, 5 * SIZE);
	CHECK_EQ(gpu_bytes_in_ram(usual, 4 * SIZE), 4 * SIZE);
	CHECK_LE(gpu_bytes_in_ram(hot, 5 * SIZE), 2 * SIZE);
	CHECK(gpu_holds(&gpu, usual, 4 * SIZE, 1));
}

static void *allocate_as_usual(void *unused)
{
	gpu_open(0);
	CHECK(gpu_is_native(gpu_alloc(SIZE)));
	return unused;
}

static void a_role_is_one_threads(void)
{
	pthread_t thread;

	CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_RAM), GREENBOOST_ROLE_AUTO);
	CHECK(!pthread_create(&thread, NULL, allocate_as_usual, NULL));
	CHECK(!pthread_join(thread, NULL));
	REFUSED(greenboost_set_role(4), EINVAL, "unknown role 4");
	CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_AUTO), GREENBOOST_ROLE_RAM);
}

static const struct test_case cases[] = {
	CASE(ram_with_each_allocator),	  CASE(ram_never_falls_back),
	CASE(cold_makes_way_and_returns), CASE(hot_comes_first),
	CASE(a_role_is_one_threads),
};

TEST_MAIN(cases)
