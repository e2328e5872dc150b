/*
 * Fails each driver call in turn, on the simulator. Whatever the shim then answers, the data
 * must be intact and nothing may be left once the program has freed what it was given.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

/* For a card of 16 MiB, so that a trial makes few calls. */
#define COLD (12 * MiB)
#define WARM (4 * MiB)
#define SCRATCH GRANULE

#define EXIT_NO_FAILURE_MET 3

struct block {
	CUdeviceptr addr;
	size_t size;
	bool filled;
};

static struct block try_block(const struct gpu *gpu, size_t size, bool ordered)
{
	struct block block = { .size = size };

	if (ordered ? cuMemAllocAsync(&block.addr, size, gpu->stream) :
		      cuMemAlloc_v2(&block.addr, size))
		return (struct block){ 0 };
	block.filled = !gpu_try_fill(gpu, gpu->stream, block.addr, size, size);
	return block;
}

/* Whether the driver refused to map an extent in its new place and in its old one too. */
static bool has_hole(struct block block)
{
	typeof(cuPointerGetAttribute) *ask = gpu_unhooked("cuPointerGetAttribute");
	int type;

	for (size_t at = 0; at < block.size; at += GRANULE)
		if (ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block.addr + at))
			return true;
	return false;
}

/* Spills, moves out for an allocation and for a pool, frees, and moves back. */
static void workload(const struct gpu *gpu, CUdeviceptr pool, struct block blocks[3])
{
	size_t avail, total;
	bool mapped;

	cuMemGetInfo_v2(&avail, &total);
	blocks[0] = try_block(gpu, COLD, false);
	blocks[1] = try_block(gpu, WARM, true);
	blocks[2] = try_block(gpu, SCRATCH, false);
	mapped = !gpu_try_map(0, pool, 4 * GRANULE, gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0));
	if (mapped)
		CU(cuMemUnmap(pool, 4 * GRANULE));
	if (blocks[1].addr && !cuMemFreeAsync(blocks[1].addr, gpu->stream))
		blocks[1] = (struct block){ 0 };
	for (int i = 0; i < 4; i++)
		gpu_try_fill(gpu, gpu->stream, gpu->verdict, 0, 0);
}

static int trial(unsigned long nth, bool lasting)
{
	struct gpu gpu = gpu_open(0);
	struct block blocks[3];
	CUdeviceptr pool;
	CUcontext ctx;
	size_t files;

	/* The simulator opens its own file for the first allocation of some size. */
	CU(cuMemFree_v2(gpu_alloc(MiB)));
	files = open_files();
	CU(cuMemAddressReserve(&pool, 4 * GRANULE, 0, 0, 0));
	sim_fail_at(nth, lasting);
	workload(&gpu, pool, blocks);
	sim_fail_at(0, false);

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		if (blocks[i].filled && !(lasting && has_hole(blocks[i])))
			CHECK(gpu_holds(&gpu, blocks[i].addr, blocks[i].size, blocks[i].size));
		CU(cuMemFree_v2(blocks[i].addr));
	}
	CU(cuMemAddressFree(pool, 4 * GRANULE));
	/* The driver's pool shrinks at the one, and the shim notices at the other. */
	CU(cuCtxSynchronize());
	gpu_free_bytes();
	gpu_close(&gpu);
	CHECK_EQ(sim_live_objects(), 0);
	CHECK_EQ(open_files(), files);
	CU(cuCtxPopCurrent_v2(&ctx));
	CHECK(ctx == gpu.ctx && cuCtxPopCurrent_v2(&ctx));
	return sim_failures_injected() ? EXIT_SUCCESS : EXIT_NO_FAILURE_MET;
}

/* Each trial has a process and a summary, N.json, of its own. Prints how many met a failure. */
static void each_call(void)
{
	bool lasting = case_number(0);

	for (unsigned long nth = 1;; nth++) {
		pid_t child = fork();
		char summary[32];
		int status;

		if (!child) {
			snprintf(summary, sizeof(summary), "%lu.json", nth);
			CHECK(!setenv("GREENBOOST_STATS", summary, 1));
			exit(trial(nth, lasting));
		}
		CHECK(waitpid(child, &status, 0) == child);
		if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_FAILURE_MET) {
			printf("%lu\n", nth - 1);
			return;
		}
		if (status)
			FAIL("status %#x after failing call %lu", status, nth);
	}
}

static const struct test_case cases[] = { CASE(each_call) };

TEST_MAIN(cases)
