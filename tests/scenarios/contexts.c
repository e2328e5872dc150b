/* Contexts that end, several GPUs, threads and forks. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/random.h"
#include "scenarios/card.h"

#define THREADS 4
#define ROUNDS 12

/* Leaves native and spilled memory behind, with work still queued. */
static void use_and_abandon(const struct gpu *gpu)
{
	CUdeviceptr native = gpu_alloc(HOT), split = gpu_alloc(BIG + BIG / 2);

	gpu_fill(gpu, split, BIG + BIG / 2, 1);
	CHECK(gpu_holds(gpu, split, BIG + BIG / 2, 1));
	gpu_fill(gpu, native, HOT, 2);
}

static void end_of_context(void)
{
	struct gpu gpu = gpu_open(0);
	size_t at_first = gpu_free_bytes();
	CUcontext ctx;

	/* Only the last release ends it. */
	CU(cuDevicePrimaryCtxRetain(&ctx, 0));
	use_and_abandon(&gpu);
	CU(cuDevicePrimaryCtxRelease_v2(0));
	CHECK_EQ(gpu_free_bytes(), at_first - HOT - BIG - BIG / 2);
	CU(cuDevicePrimaryCtxRelease_v2(0));
	check_nothing_is_left();

	gpu = gpu_open(0);
	CHECK_EQ(gpu_free_bytes(), at_first);
	use_and_abandon(&gpu);
	CU(cuDevicePrimaryCtxReset_v2(0));
	check_nothing_is_left();

	CU(cuCtxCreate_v2(&ctx, 0, 0));
	gpu = gpu_attach();
	CHECK_EQ(gpu_free_bytes(), at_first);
	use_and_abandon(&gpu);
	CU(cuCtxDestroy_v2(ctx));
	check_nothing_is_left();
}

static void detached_context(void)
{
	struct gpu gpu;
	CUcontext ctx;

	CU(cuInit(0));
	CU(cuCtxCreate_v2(&ctx, 0, 0));
	gpu = gpu_attach();
	use_and_abandon(&gpu);
	CU(cuCtxDetach(ctx));
	check_nothing_is_left();
}

/* By the call of that version. 0 gives the primary context. */
static struct gpu open_by(size_t version, CUdevice dev)
{
	CUcontext ctx;

	if (!version)
		return gpu_open(dev);
	if (version == 2)
		CU(cuCtxCreate_v2(&ctx, 0, dev));
	else if (version == 3)
		CU(cuCtxCreate_v3(&ctx, NULL, 0, 0, dev));
	else
		CU(cuCtxCreate_v4(&ctx, NULL, 0, dev));
	return gpu_attach();
}

static atomic_bool slept;

static void sleep_a_second(void *unused)
{
	(void)unused;
	sleep(1);
	slept = true;
}

/*
 * A context that owns no region has work queued on one, which is then freed. That is a kernel if
 * it is on the same GPU, and otherwise a copy. The arguments are those of open_by().
 */
static void used_by_another_context(void)
{
	struct gpu owner = gpu_open(0), other;
	CUdeviceptr big = gpu_alloc(BIG), copy;

	gpu_fill(&owner, big, BIG, 1);
	CHECK(gpu_holds(&owner, big, BIG, 1));
	other = open_by(case_number(0), (CUdevice)case_number(1));
	copy = other.dev == owner.dev ? big : gpu_alloc(MiB);
	CU(cuLaunchHostFunc(other.stream, sleep_a_second, NULL));
	if (copy != big)
		CU(cuMemcpyPeerAsync(copy, other.ctx, big, owner.ctx, MiB, other.stream));
	gpu_compare(&other, copy, MiB, 1);

	CU(cuCtxSetCurrent(owner.ctx));
	CU(cuMemFree_v2(big));
	CHECK(slept);
	CU(cuCtxSetCurrent(other.ctx));
	CHECK(gpu_verdict(&other));
}

static void *destroy_context(void *ctx)
{
	CU(cuCtxDestroy_v2(ctx));
	return NULL;
}

/* The free has to wait for the work of a context that another thread is destroying. */
static void used_by_a_context_that_ends(void)
{
	struct gpu owner = gpu_open(0), other;
	CUdeviceptr big = gpu_alloc(BIG);
	pthread_t thread;

	other = open_by(2, 0);
	CU(cuLaunchHostFunc(other.stream, sleep_a_second, NULL));
	CU(cuMemsetD8Async(big, 1, MiB, other.stream));
	CU(cuCtxSetCurrent(owner.ctx));
	CHECK(!pthread_create(&thread, NULL, destroy_context, other.ctx));
	usleep(500000);
	CU(cuMemFree_v2(big));
	CHECK(slept && !pthread_join(thread, NULL));
}

static void beside_a_faulted_context(void)
{
	struct gpu owner = gpu_open(0), other;
	CUdeviceptr big = gpu_alloc(BIG);

	other = open_by(2, 0);
	gpu_fill(&other, GRANULE, KiB, 1);
	CHECK_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
	CU(cuCtxSetCurrent(owner.ctx));
	CU(cuMemFree_v2(big));
	CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
}

/* One context's request moves the other's memory, so it must wait for the other's work. */
static void two_contexts(void)
{
	struct gpu first = gpu_open(0), second;
	CUdeviceptr cold = gpu_alloc(BIG), hot;
	CUcontext ctx;

	gpu_fill(&first, cold, BIG, 1);
	gpu_fill(&first, cold, BIG, 2);
	CU(cuCtxCreate_v2(&ctx, 0, 0));
	second = gpu_attach();
	hot = gpu_alloc(BIG / 4);
	CHECK_EQ(gpu_bytes_in_ram(hot, BIG / 4), 0);
	gpu_fill(&second, hot, BIG / 4, 3);
	CHECK(gpu_holds(&second, hot, BIG / 4, 3));
	CU(cuCtxDestroy_v2(ctx));
	CHECK(gpu_holds(&first, cold, BIG, 2));
}

/* Each GPU has a budget of VRAM, and they share the one of RAM. */
static void two_gpus(void)
{
	struct gpu gpus[2];
	CUdeviceptr addrs[2], more;
	int ordinal;

	for (int i = 0; i < 2; i++) {
		gpus[i] = gpu_open(i);
		addrs[i] = gpu_alloc(BIG);
		gpu_fill(&gpus[i], addrs[i], BIG, i);
		CU(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					 addrs[i] + BIG - 1));
		CHECK_EQ(ordinal, i);
		CHECK_GE(sim_bytes_held(i), CARD_VRAM - CARD_SLACK - GRANULE);
		CHECK_LE(sim_peak_bytes_held(i), CARD_VRAM);
	}
	CHECK_EQ(gpu_free_bytes(),
		 CARD_RAM - sim_bytes_held(SIM_HOST) + CARD_VRAM - CARD_SLACK - sim_bytes_held(1));
	CHECK_EQ(cuMemAlloc_v2(&more, CARD_VRAM), CUDA_ERROR_OUT_OF_MEMORY);

	CU(cuDevicePrimaryCtxReset_v2(0));
	CHECK_EQ(sim_bytes_held(0), 0);
	more = gpu_alloc(CARD_VRAM);
	CHECK(gpu_holds(&gpus[1], addrs[1], BIG, 1));

	/* Memory can be freed from a context on another GPU. */
	gpus[0] = gpu_open(0);
	CU(cuMemFree_v2(more));
	CU(cuMemFree_v2(addrs[1]));
	CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
	check_budgets_were_kept();
}

struct block {
	CUdeviceptr addr;
	size_t size;
	u64 seed;
};

static struct {
	pthread_mutex_t lock;
	struct block block;
} mailbox = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* So that most blocks are checked and freed by another thread than their maker. */
static struct block trade(struct block mine)
{
	struct block theirs;

	pthread_mutex_lock(&mailbox.lock);
	theirs = mailbox.block;
	mailbox.block = mine;
	pthread_mutex_unlock(&mailbox.lock);
	return theirs;
}

static void fill_through_graph(const struct gpu *gpu, struct block block)
{
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(gpu->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	gpu_fill(gpu, block.addr, block.size, block.seed);
	exec = gpu_instantiate(gpu->stream);
	CU(cuGraphLaunch(exec, gpu->stream));
	CU(cuStreamSynchronize(gpu->stream));
	CU(cuGraphExecDestroy(exec));
}

static void *churn(void *data)
{
	struct gpu gpu = gpu_open(0);
	uint64_t *random = data;

	for (int round = 0; round < ROUNDS; round++) {
		struct block block = { .seed = random_next(random) };

		block.size = 8 + random_below(random, random_below(random, 2) ? HOT : MiB);
		block.addr = gpu_alloc(block.size);
		if (random_below(random, 3))
			gpu_fill(&gpu, block.addr, block.size, block.seed);
		else
			fill_through_graph(&gpu, block);
		CHECK(gpu_holds(&gpu, block.addr, block.size, block.seed));
		CHECK(gpu_free_bytes());

		block = trade(block);
		if (block.addr) {
			CHECK(gpu_holds(&gpu, block.addr, block.size, block.seed));
			CU(cuMemFree_v2(block.addr));
		}
	}
	gpu_close(&gpu);
	return NULL;
}

/* The main thread keeps writing to cold memory that the others' allocations move about. */
static void threads(void)
{
	struct gpu gpu = gpu_open(0);
	size_t at_first = gpu_free_bytes();
	CUdeviceptr cold = gpu_alloc(CARD_VRAM);
	pthread_t workers[THREADS];
	uint64_t seeds[THREADS];
	u64 seed = 0;

	gpu_fill(&gpu, cold, CARD_VRAM, seed);
	for (size_t i = 0; i < THREADS; i++) {
		seeds[i] = case_number(0) * THREADS + i;
		CHECK(!pthread_create(&workers[i], NULL, churn, &seeds[i]));
	}
	while (seed < ROUNDS) {
		gpu_compare(&gpu, cold, CARD_VRAM, seed);
		gpu_fill(&gpu, cold, CARD_VRAM, ++seed);
		CHECK(gpu_verdict(&gpu));
	}
	for (size_t i = 0; i < THREADS; i++)
		CHECK(!pthread_join(workers[i], NULL));

	CHECK(gpu_holds(&gpu, cold, CARD_VRAM, seed));
	CU(cuMemFree_v2(mailbox.block.addr));
	CU(cuMemFree_v2(cold));
	CHECK_EQ(gpu_free_bytes(), at_first);
	gpu_close(&gpu);
	check_nothing_is_left();
	check_budgets_were_kept();
}

/* A child that exits must not write its parent's summary. Nothing is freed before exit. */
static void fork_and_exit(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(BIG);
	const char *summary = getenv("GREENBOOST_STATS");
	pid_t child;
	int status;

	gpu_fill(&gpu, addr, BIG, 1);
	child = fork();
	if (!child)
		exit(EXIT_SUCCESS);
	CHECK(waitpid(child, &status, 0) == child && !status);
	CHECK(summary && access(summary, F_OK));
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	CHECK(!chdir("/"));
}

static const struct test_case cases[] = {
	CASE(end_of_context),
	CASE(detached_context),
	CASE(used_by_another_context),
	CASE(used_by_a_context_that_ends),
	CASE(beside_a_faulted_context),
	CASE(two_contexts),
	CASE(two_gpus),
	CASE(threads),
	CASE(fork_and_exit),
};

TEST_MAIN(cases)
