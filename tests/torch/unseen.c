/*
 * Weights that change between two products, in ways that the shim can see and in ways that it
 * cannot. The second argument says how. A copy that ran too early would give the old numbers.
 */
#include <pthread.h>
#include <string.h>

#include "libs/libc10_cuda.h"
#include "torch/framework.h"

#define WEIGHTS 40

static struct tensor weights[WEIGHTS], source;
static CUstream other;
static CUevent event;
/* An entry for each weight. */
static CUdeviceptr table;

static bool changes(const char *way)
{
	return !strcmp(case_arg(1), way);
}

static bool has_table(void)
{
	return strstr(case_arg(1), "table");
}

static struct tensor entry_of(size_t index)
{
	return (struct tensor){ table + index * sizeof(u64), UNIT, weights[index].seed };
}

static void make_table(void)
{
	u64 addresses[WEIGHTS];
	void *host;

	for (size_t i = 0; i < WEIGHTS; i++)
		addresses[i] = weights[i].addr;
	if (changes("mapped-table")) {
		CU(cuMemHostAlloc(&host, sizeof(addresses), CU_MEMHOSTALLOC_DEVICEMAP));
		CU(cuMemHostGetDevicePointer_v2(&table, host, 0));
		memcpy(host, addresses, sizeof(addresses));
		return;
	}
	table = gpu_alloc(sizeof(addresses));
	if (!changes("built-table"))
		CU(cuMemcpyHtoD_v2(table, addresses, sizeof(addresses)));
	for (size_t i = 0; changes("built-table") && i < WEIGHTS; i++) {
		struct tensor entry = entry_of(i);

		run(BUILD_A_TABLE, &weights[i], &entry);
	}
	CU(cuCtxSynchronize());
}

static void follow(CUstream follower, CUstream leader)
{
	CU(cuEventRecord(event, leader));
	CU(cuStreamWaitEvent(follower, event, 0));
}

static void change_in_a_graph(struct tensor *weight)
{
	CUgraphExec graph;

	begin_capture(other);
	run_on(other, POINTWISE, NULL, weight);
	graph = gpu_instantiate(other);
	multiply(&weights[(weight - weights + 1) % WEIGHTS]);
	CU(cuGraphLaunch(graph, gpu.stream));
	CU(cuGraphExecDestroy(graph));
}

static void change_through_the_table(void *entry)
{
	enum kernel kernel = changes("aten-table")   ? NAMED_AS_ATENS :
			     changes("triton-table") ? NAMED_AS_INDUCTORS :
						       THROUGH_A_TABLE;

	run(kernel, entry, entry);
}

static void multiply_into_the_table(struct tensor *entry)
{
	struct blas_handle handle = { .instead = change_through_the_table, .data = entry };
	struct blas_layout layout = { BLAS_BF16, 0, 1, 1, 1, 1, .batch_mode = 1 };

	CHECK(!cublasLtMatmul(&handle, NULL, NULL, table, &layout, table, &layout, NULL,
			      entry->addr, &layout, entry->addr, &layout, NULL, NULL, 0,
			      gpu.stream));
}

static void change(size_t index)
{
	struct tensor *weight = &weights[index], entry = entry_of(index);

	if (has_table()) {
		if (changes("product-table"))
			multiply_into_the_table(&entry);
		else
			change_through_the_table(&entry);
		weight->seed = entry.seed;
	} else if (changes("aten")) {
		run(ELEMENTWISE, weight, weight);
	} else if (changes("copy")) {
		run(POINTWISE, NULL, &source);
		CU(cuMemcpyDtoDAsync_v2(weight->addr, source.addr, UNIT, gpu.stream));
		weight->seed = source.seed;
	} else if (changes("stream")) {
		follow(other, gpu.stream);
		run_on(other, POINTWISE, weight, weight);
		multiply(&weights[(index + 1) % WEIGHTS]);
		follow(gpu.stream, other);
	} else if (changes("graph")) {
		change_in_a_graph(weight);
	} else {
		run(changes("optimiser") ? OPTIMISER : POINTWISE, weight, weight);
	}
}

static void start(void)
{
	framework_start();
	other = gpu_stream();
	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	load(weights, WEIGHTS);
	source = tensor_new(UNIT);
	if (has_table())
		make_table();
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
}

static void changed(void)
{
	size_t copied = 0;

	start();
	for (size_t i = 0; i < WEIGHTS; i++) {
		change(i);
		copied += multiply(&weights[i]);
	}
	CHECK_GE(copied, WEIGHTS / 8);
	forward(weights, WEIGHTS);
	framework_check();
}

static void changed_inside_a_graph(void)
{
	CUgraphExec graph;
	size_t copied = 0;

	start();
	begin_capture(gpu.stream);
	for (size_t i = 0; i < WEIGHTS; i++) {
		change(i);
		copied += multiply(&weights[i]);
	}
	CHECK_GE(copied, WEIGHTS / 2);
	graph = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(graph, gpu.stream));
	forward(weights, WEIGHTS);
	framework_check();
}

/* A table's kernel goes on working while its tensors move, as they do when they seem idle. */
static void moved(void)
{
	start();
	for (size_t i = 0; i < WEIGHTS; i++) {
		change(i);
		if (i % 4 == 0)
			tensor_new(UNIT);
	}
	forward(weights, WEIGHTS);
	framework_check();
}

static void two_streams_multiply(void)
{
	start();
	framework_check();
	for (size_t i = 0; i < WEIGHTS; i++) {
		multiply_on(i % 8 < 4 ? other : gpu.stream, &weights[i]);
		if (i % 16 == 9) {
			/* Its successor may get its handle, and then takes over its output too. */
			CU(cuStreamSynchronize(other));
			CU(cuStreamDestroy_v2(other));
			other = gpu_stream();
		}
	}
	framework_check();
}

/* Its tensors are its own, so it needs nothing of the framework's but their addresses. */
static void *page(void *data)
{
	const struct tensor *maps = data;

	CU(cuCtxSetCurrent(gpu.ctx));
	for (u64 round = 0; round < 12; round++) {
		const struct tensor *map = &maps[round % 3];

		stand_in_report(map->addr, (int64_t)map->size);
		CU(gpu_try_fill(&gpu, other, map->addr, map->size, round));
		CU(cuStreamSynchronize(other));
		gpu_compare(&gpu, map->addr, map->size, round);
		CU(cuStreamSynchronize(gpu.stream));
	}
	return NULL;
}

static void two_threads(void)
{
	struct tensor maps[3];
	pthread_t thread;

	start();
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		maps[i] = tensor_new(8 * UNIT);
	forward(weights, WEIGHTS);
	framework_check();
	CHECK(!pthread_create(&thread, NULL, page, maps));
	for (size_t i = 0; i < (size_t)2 * WEIGHTS; i++) {
		change(i % WEIGHTS);
		multiply(&weights[i % WEIGHTS]);
	}
	CHECK(!pthread_join(thread, NULL));
	framework_check();
}

static const struct test_case cases[] = {
	CASE(changed),	   CASE(changed_inside_a_graph), CASE(moved), CASE(two_streams_multiply),
	CASE(two_threads),
};

TEST_MAIN(cases)
