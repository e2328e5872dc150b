/* RAM that the program pins itself. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

#define PINNED (32 * MiB)

static CUresult pin(const char *way, void **host, size_t size)
{
	if (!strcmp(way, "cuMemHostAlloc"))
		return cuMemHostAlloc(host, size, 0);
	if (!strcmp(way, "cuMemAllocHost"))
		return cuMemAllocHost_v2(host, size);
	*host = memset(aligned_alloc(GRANULE, size), 1, size);
	return cuMemHostRegister_v2(*host, size, 0);
}

static void unpin(const char *way, void *host)
{
	if (strcmp(way, "cuMemHostRegister") != 0) {
		CU(cuMemFreeHost(host));
		return;
	}
	CU(cuMemHostUnregister(host));
	free(host);
}

static void counts(void)
{
	const char *way = case_arg(0);
	CUdeviceptr addr;
	size_t before;
	void *host;

	gpu_open(0);
	before = gpu_free_bytes();
	CU(pin(way, &host, PINNED));
	CHECK_EQ(gpu_free_bytes(), before - PINNED);
	CHECK_EQ(cuMemAlloc_v2(&addr, before), CUDA_ERROR_OUT_OF_MEMORY);

	unpin(way, host);
	CHECK_EQ(gpu_free_bytes(), before);
	CU(cuMemAlloc_v2(&addr, before));
}

static void failures_change_nothing(void)
{
	char *host = memset(aligned_alloc(GRANULE, PINNED), 1, PINNED);
	size_t before;
	void *other;

	gpu_open(0);
	before = gpu_free_bytes();
	CU(cuMemHostRegister_v2(host, PINNED, 0));
	CHECK(cuMemHostRegister_v2(host, PINNED, 0) != CUDA_SUCCESS);
	CHECK(cuMemHostAlloc(&other, (size_t)1 << 62, 0) != CUDA_SUCCESS);
	CHECK(cuMemHostAlloc(NULL, PINNED, 0) != CUDA_SUCCESS);
	CHECK(cuMemFreeHost(host) != CUDA_SUCCESS);
	CHECK_EQ(gpu_free_bytes(), before - PINNED);
	unpin("cuMemHostRegister", host);
	CHECK_EQ(gpu_free_bytes(), before);
}

static void ends_with_its_context(void)
{
	size_t before;
	CUcontext ctx;
	void *host;

	gpu_open(0);
	before = gpu_free_bytes();
	CU(cuCtxCreate_v2(&ctx, 0, 0));
	CU(cuMemHostAlloc(&host, PINNED, 0));
	CU(cuCtxDestroy_v2(ctx));
	CHECK_EQ(gpu_free_bytes(), before);
}

static void only_a_process_that_spills_is_refused(void)
{
	CUdeviceptr addr;
	void *host;

	gpu_open(0);
	CU(cuMemHostAlloc(&host, 2 * CARD_RAM, 0));
	CU(cuMemFreeHost(host));

	addr = gpu_alloc(gpu_free_bytes());
	CHECK_EQ(cuMemHostAlloc(&host, PINNED, 0), CUDA_ERROR_OUT_OF_MEMORY);
	/* Libraries pin a little, late, and cannot do without it. */
	CU(cuMemHostAlloc(&host, GRANULE, 0));
	CU(cuMemFree_v2(addr));
	CU(cuMemHostAlloc(&host, PINNED, 0));
}

static void others_count_it(void)
{
	int orders[2], answers[2];
	size_t before;
	char byte = 0;
	void *host;
	pid_t child;

	CHECK(!pipe(orders) && !pipe(answers));
	child = fork();
	gpu_open(0);
	if (!child) {
		close(orders[1]);
		CHECK_EQ(read(orders[0], &byte, 1), 1);
		CU(cuMemHostAlloc(&host, PINNED, 0));
		CHECK_EQ(write(answers[1], &byte, 1), 1);
		_exit(read(orders[0], &byte, 1) > 0);
	}
	close(answers[1]);
	before = gpu_free_bytes();
	CHECK(write(orders[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
	CHECK_EQ(gpu_free_bytes(), before - PINNED);
	close(orders[1]);
	CHECK_EQ(waitpid(child, NULL, 0), child);
	CHECK_EQ(gpu_free_bytes(), before);
}

static const struct test_case cases[] = {
	CASE(counts),
	CASE(failures_change_nothing),
	CASE(ends_with_its_context),
	CASE(only_a_process_that_spills_is_refused),
	CASE(others_count_it),
};

TEST_MAIN(cases)
