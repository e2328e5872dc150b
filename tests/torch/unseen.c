/*
 * Weights that change between two products, in ways that the shim can see and in ways that it
 * cannot. The second argument says how. A copy that ran too early would give the old numbers.
 */
#include <string.h>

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
	if (changes("uploaded-table"))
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

	CU(cuStreamBeginCapture_v2(other, CU_STREAM_CAPTURE_MODE_GLOBAL));
	run_on(other, POINTWISE, NULL, weight);
	graph = gpu_instantiate(other);
	multiply(&weights[(weight - weights + 1) % WEIGHTS]);
	CU(cuGraphLaunch(graph, gpu.stream));
	CU(cuGraphExecDestroy(graph));
}

static void change(size_t index)
{
	struct tensor *weight = &weights[index], entry = entry_of(index);

	if (has_table()) {
		run(THROUGH_A_TABLE, &entry, &entry);
		weight->seed = entry.seed;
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

	start();
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	for (size_t i = 0; i < WEIGHTS; i++) {
		change(i);
		CHECK(multiply(&weights[i]));
	}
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

static const struct test_case cases[] = {
	CASE(changed),
	CASE(changed_inside_a_graph),
	CASE(moved),
	CASE(two_streams_multiply),
};

TEST_MAIN(cases)
