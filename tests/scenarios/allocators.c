/* Pitched, stream-ordered, pool and managed allocations, and the frees that go with them. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "scenarios/card.h"

/* A real pool grows in steps of this size. */
#define CHUNK (32 * MiB)
#define PITCH (4 * KiB)

static CUmemoryPool new_pool(size_t limit)
{
	CUmemPoolProps props = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
				 .location = { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
				 .maxSize = limit };
	CUmemoryPool pool;

	CU(cuMemPoolCreate(&pool, &props));
	return pool;
}

static CUdeviceptr alloc_by(const char *how, size_t size, CUmemoryPool pool, CUstream stream)
{
	CUdeviceptr addr;
	size_t pitch;

	if (!strcmp(how, "pitched")) {
		CU(cuMemAllocPitch_v2(&addr, &pitch, PITCH - 100, size / PITCH, 4));
		CHECK_EQ(pitch, PITCH);
	} else if (!strcmp(how, "ordered")) {
		CU(cuMemAllocAsync(&addr, size, stream));
	} else if (!strcmp(how, "per_thread")) {
		CU(cuMemAllocAsync_ptsz(&addr, size, NULL));
		CU(cuStreamSynchronize_ptsz(NULL));
	} else if (!strcmp(how, "pool")) {
		CU(cuMemAllocFromPoolAsync(&addr, size, pool, stream));
	} else {
		addr = gpu_alloc(size);
	}
	return addr;
}

/* The named allocator, with both frees, for a size that fits and one that does not. */
static void with_each_free(void)
{
	struct gpu gpu = gpu_open(0);
	CUmemoryPool pool = new_pool(0);
	size_t before = gpu_free_bytes();

	for (u64 i = 0; i < 4; i++) {
		size_t size = i & 1 ? BIG : CHUNK;
		CUdeviceptr addr = alloc_by(case_arg(0), size, pool, gpu.stream);

		CHECK_EQ(gpu_free_bytes(), before - size);
		CHECK_EQ(gpu_is_native(addr), size == CHUNK);
		gpu_fill(&gpu, addr, size, i);
		gpu_compare(&gpu, addr, size, i);
		/* With that work still queued. */
		if (i & 2)
			CU(cuMemFreeAsync(addr, gpu.stream));
		CHECK(gpu_verdict(&gpu));
		if (!(i & 2))
			CU(cuMemFree_v2(addr));
		CHECK_EQ(gpu_free_bytes(), before);
	}
	CU(cuMemPoolDestroy(pool));
	gpu_close(&gpu);
	check_nothing_is_left();
	check_budgets_were_kept();
}

/* Prints pitches, and the results of wrong calls, to compare with and without the shim. */
static void odd_calls(void)
{
	static const size_t widths[] = { 1, 511, 512, 513, 100000, 0, SIZE_MAX };
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr;
	size_t pitch;

	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		for (unsigned int element = 2; element <= 32; element *= 2) {
			CUresult err = cuMemAllocPitch_v2(&addr, &pitch, widths[i], 3, element);

			printf("%d:%zu ", err, err ? 0 : pitch);
		}
	}
	printf("%d ", cuMemAllocPitch_v2(&addr, &pitch, 8, 0, 4));
	printf("%d ", cuMemAllocPitch_v2(&addr, &pitch, 8, SIZE_MAX, 4));
	printf("%d ", cuMemAllocAsync(&addr, 0, gpu.stream));
	printf("%d ", cuMemAllocAsync(&addr, SIZE_MAX / 2, gpu.stream));
	printf("%d ", cuMemAllocFromPoolAsync(&addr, MiB, NULL, gpu.stream));
	printf("%d ", cuMemFreeAsync(0, gpu.stream));
	printf("%d ", cuMemFreeAsync((CUdeviceptr)&pitch, gpu.stream));
	/* A pool's own limit is not a reason to spill. */
	printf("%d\n", cuMemAllocFromPoolAsync(&addr, BIG, new_pool(CHUNK), gpu.stream));
}

/* What a pool keeps for reuse is free memory, and pushes nothing into RAM. */
static void idle_pool_yields(void)
{
	struct gpu gpu = gpu_open(0);
	size_t before = gpu_free_bytes(), size = CARD_VRAM - 2 * CARD_SLACK;
	CUdeviceptr addr;

	gpu_keeping_pool(0);
	CU(cuMemAllocAsync(&addr, CHUNK, gpu.stream));
	gpu_fill(&gpu, addr, CHUNK, 1);
	CU(cuMemFreeAsync(addr, gpu.stream));
	CHECK_EQ(gpu_free_bytes(), before);

	if (case_number(0)) {
		CU(cuMemAddressReserve(&addr, size, 0, 0, 0));
		CU(gpu_try_map(0, addr, size, gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0)));
	} else {
		addr = gpu_alloc(size);
	}
	CHECK_EQ(gpu_bytes_in_ram(addr, size), 0);
	CHECK_EQ(gpu_free_bytes(), before - size);
	check_budgets_were_kept();
}

/* With no RAM to spill into. The pool shrinks by itself, and no call tells the shim. */
static void shrunk_pool_is_noticed(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addrs[CARD_VRAM / GRANULE];
	size_t count = 0;

	while (count < ARRAY_SIZE(addrs) && !cuMemAllocAsync(&addrs[count], GRANULE, gpu.stream))
		count++;
	CHECK_GE(count * GRANULE, CARD_VRAM - CARD_SLACK);
	while (count--)
		CU(cuMemFreeAsync(addrs[count], gpu.stream));
	CU(cuCtxSynchronize());
	CHECK(gpu_is_native(gpu_alloc(GRANULE)));
}

/* Once colder memory has made way for a pool, reusing the pool moves nothing more. */
static void pool_displaces_once(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr cold = gpu_alloc(BIG), hot;

	gpu_keeping_pool(0);
	gpu_fill(&gpu, cold, BIG, 0);
	for (u64 round = 1; round <= 50; round++) {
		CU(cuMemAllocAsync(&hot, HOT, gpu.stream));
		CHECK(gpu_is_native(hot));
		gpu_fill(&gpu, hot, MiB, round);
		gpu_compare(&gpu, hot, MiB, round);
		CU(cuMemFreeAsync(hot, gpu.stream));
	}
	CHECK(gpu_holds(&gpu, cold, BIG, 0));
}

/* The stream decides the GPU, whatever context is current. */
static void on_another_gpu(void)
{
	struct gpu second = gpu_open(1), first = gpu_open(0);
	CUdeviceptr addr;
	int ordinal;

	CU(cuMemAllocAsync(&addr, BIG, second.stream));
	CU(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, addr));
	CHECK_EQ(ordinal, 1);
	CHECK_LE(sim_bytes_held(0), GRANULE);

	/* The free follows the work of its own stream, though that is on the other GPU. */
	gpu_fill(&first, addr, BIG, 1);
	gpu_compare(&first, addr, BIG, 1);
	CU(cuMemFreeAsync(addr, first.stream));
	CHECK(gpu_verdict(&first));
	CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
}

static void *spill_in_order(void *data)
{
	const struct gpu *gpu = data;
	CUstream stream;
	CUdeviceptr addr;

	CU(cuCtxSetCurrent(gpu->ctx));
	stream = gpu_stream();
	CU(cuMemAllocAsync(&addr, BIG, stream));
	CU(gpu_try_fill(gpu, stream, addr, BIG, 1));
	CU(cuMemFreeAsync(addr, stream));
	return NULL;
}

static void beside_a_capture(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(MiB);
	size_t before = gpu_free_bytes();
	CUgraphExec exec;
	pthread_t other;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	gpu_fill(&gpu, addr, MiB, 2);
	CHECK(!pthread_create(&other, NULL, spill_in_order, &gpu) && !pthread_join(other, NULL));
	exec = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(exec, gpu.stream));
	CHECK(gpu_holds(&gpu, addr, MiB, 2));
	CHECK_EQ(gpu_free_bytes(), before);
}

static void inside_a_capture(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr cold = gpu_alloc(BIG), addr;
	size_t before = gpu_free_bytes(), objects = 0;
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemAllocAsync(&addr, HOT, gpu.stream));
	gpu_fill(&gpu, addr, KiB, 1);
	gpu_compare(&gpu, addr, KiB, 1);
	CU(cuMemFreeAsync(addr, gpu.stream));
	exec = gpu_instantiate(gpu.stream);

	for (int i = 0; i < 1000; i++) {
		CU(cuGraphLaunch(exec, gpu.stream));
		CHECK(gpu_verdict(&gpu));
		if (on_simulator() && i)
			CHECK_EQ(sim_live_objects(), objects);
		objects = on_simulator() ? sim_live_objects() : 0;
	}
	CHECK_EQ(gpu_free_bytes(), before);

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK_EQ(cuMemFreeAsync(cold, gpu.stream), CUDA_ERROR_INVALID_VALUE);
}

/* More than the budget, and far less than the card. */
static void managed(void)
{
	struct gpu gpu = gpu_open(0);
	size_t before = gpu_free_bytes();
	unsigned int is_managed = 0;
	CUdeviceptr addr;

	CU(cuMemAllocManaged(&addr, BIG, CU_MEM_ATTACH_GLOBAL));
	CU(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, addr));
	CHECK(is_managed);
	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	CHECK_EQ(gpu_free_bytes(), before);
	CU(cuMemFree_v2(addr));
	gpu_close(&gpu);
	check_nothing_is_left();
}

static const struct test_case cases[] = {
	CASE(with_each_free),	   CASE(odd_calls),	 CASE(idle_pool_yields),
	CASE(pool_displaces_once), CASE(on_another_gpu), CASE(beside_a_capture),
	CASE(inside_a_capture),	   CASE(managed),	 CASE(shrunk_pool_is_noticed),
};

TEST_MAIN(cases)
