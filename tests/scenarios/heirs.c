/* Stream-ordered memory outlives the context that allocated it, whether or not it has spilled. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/rival.h"
#include "scenarios/card.h"

#define SMALL (4 * KiB)

struct estate {
	CUdeviceptr big, small;
};

static CUdeviceptr alloc_ordered(const struct gpu *gpu, size_t size)
{
	CUdeviceptr addr;

	CU(cuMemAllocAsync(&addr, size, gpu->stream));
	return addr;
}

static size_t held_by_the_pool(void)
{
	CUmemoryPool pool;
	cuuint64_t bytes;

	CU(cuDeviceGetDefaultMemPool(&pool, 0));
	CU(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
	return bytes;
}

/*
 * Only allocations of a granule take the slack too. The small ones then go to slabs, and not to the
 * driver's pool. The plain ones end with the context.
 */
static struct estate build_up(const struct gpu *gpu)
{
	struct estate estate = { .big = alloc_ordered(gpu, BIG) };

	for (size_t i = 0; i < CARD_VRAM / GRANULE; i++)
		gpu_alloc(GRANULE);
	gpu_alloc(SMALL);
	estate.small = alloc_ordered(gpu, SMALL);
	if (gpu_bytes_in_ram(estate.big, BIG))
		CHECK_EQ(held_by_the_pool(), 0);
	gpu_fill(gpu, estate.big, BIG, 1);
	gpu_fill(gpu, estate.small, SMALL, 2);
	CU(cuStreamSynchronize(gpu->stream));
	return estate;
}

static void check_whole(const struct gpu *gpu, struct estate estate)
{
	CHECK(gpu_holds(gpu, estate.big, BIG, 1));
	CHECK(gpu_holds(gpu, estate.small, SMALL, 2));
}

static void dispose_of(const struct gpu *gpu, struct estate estate)
{
	CU(cuMemFreeAsync(estate.big, gpu->stream));
	CU(cuMemFree_v2(estate.small));
	CU(cuStreamSynchronize(gpu->stream));
}

static struct gpu open_another(void)
{
	CUcontext ctx;

	CU(cuInit(0));
	CU(cuCtxCreate_v2(&ctx, 0, 0));
	return gpu_attach();
}

/* The heir comes later, and may be an orphan's second. */
static void through_resets(void)
{
	struct gpu gpu = gpu_open(0);
	struct estate estate = build_up(&gpu);

	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = gpu_open(0);
	check_whole(&gpu, estate);
	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = open_another();
	check_whole(&gpu, estate);
	dispose_of(&gpu, estate);
}

static atomic_bool destroyed;

static void *destroy_context(void *ctx)
{
	CU(cuCtxDestroy_v2(ctx));
	destroyed = true;
	return NULL;
}

/* The heir is using the memory all the while. */
static void to_a_busy_heir(void)
{
	struct gpu owner = open_another(), heir;
	struct estate estate = build_up(&owner);
	pthread_t thread;

	CU(cuCtxSetCurrent(NULL));
	heir = gpu_open(0);
	CHECK(!pthread_create(&thread, NULL, destroy_context, owner.ctx));
	while (!destroyed)
		check_whole(&heir, estate);
	CHECK(!pthread_join(thread, NULL));
	check_whole(&heir, estate);
	dispose_of(&heir, estate);
}

static void *destroy_slowly(void *ctx)
{
	sim_stall_next_call();
	return destroy_context(ctx);
}

static void *end_stall_soon(void *unused)
{
	usleep(300000);
	sim_stall(false);
	return unused;
}

/* The free waits for the other context's end, and must not then wait for that context. */
static void freed_while_another_context_ends(void)
{
	struct gpu ending = open_another(), gpu;
	pthread_t ender, timer;
	CUdeviceptr addr;

	gpu_alloc(CARD_VRAM);
	gpu = open_another();
	addr = gpu_alloc(CARD_VRAM);
	sim_stall(true);
	CHECK(!pthread_create(&ender, NULL, destroy_slowly, ending.ctx));
	UNTIL(sim_stalled_threads());
	CHECK(!pthread_create(&timer, NULL, end_stall_soon, NULL));
	CU(cuMemFreeAsync(addr, gpu.stream));
	CHECK(!pthread_join(ender, NULL) && !pthread_join(timer, NULL));
	UNTIL(!sim_bytes_held(SIM_HOST));
}

/* It still makes way for hotter memory, and the plain allocations have gone. */
static void and_moves_again(void)
{
	struct gpu gpu = gpu_open(0);
	struct estate estate = build_up(&gpu);
	size_t in_ram;

	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = gpu_open(0);
	check_whole(&gpu, estate);
	in_ram = gpu_bytes_in_ram(estate.big, BIG);
	CHECK_LE(in_ram, BIG - CARD_VRAM / 2);
	for (int i = 0; i < 3; i++)
		CHECK_EQ(gpu_bytes_in_ram(gpu_alloc(HOT), HOT), 0);
	CHECK_GE(gpu_bytes_in_ram(estate.big, BIG), in_ram + 2 * HOT);
	check_whole(&gpu, estate);
}

/* No context on its own GPU ever follows. */
static void freed_from_another_gpu(void)
{
	struct gpu gpu = gpu_open(0);
	struct estate estate = build_up(&gpu);

	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = gpu_open(1);
	dispose_of(&gpu, estate);
	CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
}

/* A capture leaves no pause in which to release it, and then its context ends. */
static void freed_but_not_released(void)
{
	struct gpu gpu = gpu_open(0);
	struct estate estate = build_up(&gpu);

	CU(cuStreamBeginCapture_v2(gpu_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuMemFreeAsync(estate.big, gpu.stream));
	CU(cuMemFreeAsync(estate.small, gpu.stream));
	CU(cuDevicePrimaryCtxReset_v2(0));
	UNTIL(!sim_live_objects());
}

/* The same for what is left of an allocation that has failed. SIM_FAIL_CALL names the call. */
static void failed_but_not_released(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr;

	CU(cuMemFree_v2(gpu_alloc(BIG)));
	CU(cuStreamBeginCapture_v2(gpu_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
	sim_fail_at(3, true);
	CHECK(cuMemAllocAsync(&addr, BIG, gpu.stream));
	sim_fail_at(0, false);
	CU(cuDevicePrimaryCtxReset_v2(0));
	check_nothing_is_left();
}

static const struct test_case cases[] = {
	CASE(through_resets),
	CASE(to_a_busy_heir),
	CASE(and_moves_again),
	CASE(freed_from_another_gpu),
	CASE(freed_but_not_released),
	CASE(failed_but_not_released),
	CASE(freed_while_another_context_ends),
};

TEST_MAIN(cases)
