/* Where the memory of diffusion, training and generation ends up. */
#include <stdio.h>

#include "torch/framework.h"

#define WEIGHTS 48
/* Of those, so many fit beside the ring, the slack and an activation. */
#define RESIDENT 26
#define ENCODER 10
#define LARGE (3 * UNIT)

static struct tensor weights[WEIGHTS];

/* A bit for each that has spilled. */
static uint64_t placement(const struct tensor *tensors, size_t count)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < count; i++)
		bits |= (uint64_t)(tensor_in_ram(tensors[i]) > 0) << i;
	return bits;
}

static size_t in_ram(const struct tensor *tensors, size_t count)
{
	size_t bytes = 0;

	for (size_t i = 0; i < count; i++)
		bytes += tensor_in_ram(tensors[i]);
	return bytes;
}

static void check_vram_is_the_weights(void)
{
	CHECK_LE(in_ram(weights, WEIGHTS), (WEIGHTS - RESIDENT + 2) * UNIT);
}

static size_t longest_run(uint64_t bits, size_t count)
{
	size_t longest = 0, run = 0;

	for (size_t i = 0; i < count; i++) {
		run = i && (bits >> i & 1) == (bits >> (i - 1) & 1) ? run + 1 : 1;
		longest = max_size(longest, run);
	}
	return longest;
}

static void weights_are_spread_and_streamed(void)
{
	uint64_t settled;

	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	settled = placement(weights, WEIGHTS);
	check_vram_is_the_weights();
	CHECK_LE(longest_run(settled, WEIGHTS), WEIGHTS / 6);
	for (int step = 0; step < 3; step++) {
		CHECK_EQ(forward(weights, WEIGHTS), __builtin_popcountll(settled));
		CHECK_EQ(placement(weights, WEIGHTS), settled);
	}
	framework_stop();
}

/* Its activations take more than half of the card, and each is in VRAM when it is used. */
static void decode(void)
{
	struct tensor maps[6];

	for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
		maps[i] = tensor_empty(LARGE);
		run(POINTWISE, i ? &maps[i - 1] : NULL, &maps[i]);
		CHECK_EQ(in_ram(&maps[i - !!i], 1 + !!i), 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		tensor_free(maps[i]);
}

static void phases_are_followed(void)
{
	struct tensor encoder[ENCODER];

	framework_start();
	load(weights, WEIGHTS);
	load(encoder, ENCODER);
	for (int image = 0; image < 2; image++) {
		forward(encoder, ENCODER);
		for (int step = 0; step < 5; step++) {
			forward(weights, WEIGHTS);
			if (image || step)
				check_vram_is_the_weights();
		}
		CHECK_GE(in_ram(encoder, ENCODER), (ENCODER - 2) * UNIT);
		decode();
		CHECK_GE(in_ram(weights, WEIGHTS), (WEIGHTS - RESIDENT + 12) * UNIT);
	}
	framework_stop();
}

static void train_once(void)
{
	struct tensor saved[16], gradient;

	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		saved[i] = tensor_empty(LARGE);
		run(POINTWISE, i ? &saved[i - 1] : NULL, &saved[i]);
		CHECK_EQ(tensor_in_ram(saved[i]), 0);
	}
	CHECK_EQ(tensor_in_ram(saved[0]), LARGE);
	for (size_t i = ARRAY_SIZE(saved); i--;) {
		gradient = tensor_empty(LARGE);
		run(POINTWISE, &saved[i], &gradient);
		CHECK_EQ(tensor_in_ram(saved[i]) + tensor_in_ram(gradient), 0);
		run(POINTWISE, &gradient, NULL);
		tensor_free(gradient);
		tensor_free(saved[i]);
	}
}

static void activations_are_paged(void)
{
	framework_start();
	for (int step = 0; step < 2; step++)
		train_once();
	framework_stop();
}

/* Each launch names a stack of experts, and reads a little of it. */
static void look_up(const struct tensor *stacks, size_t count)
{
	struct tensor output = tensor_empty(UNIT);

	for (size_t i = 0; i < count; i++)
		run(POINTWISE, &(struct tensor){ stacks[i].addr, 64 * KiB, stacks[i].seed },
		    &output);
	tensor_free(output);
}

static void optimise(struct tensor *states, size_t count)
{
	for (size_t i = 0; i < count; i++)
		run(OPTIMISER, &states[i], &states[i]);
}

static void what_is_read_once_stays(void)
{
	struct tensor tensors[10];
	size_t half = ARRAY_SIZE(tensors) / 2;
	uint64_t settled = 0;

	framework_start();
	for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
		tensors[i] = tensor_new(6 * UNIT);
	for (int step = 0; step < 5; step++) {
		look_up(tensors, half);
		CHECK(step < 2 || placement(tensors, ARRAY_SIZE(tensors)) == settled);
		optimise(tensors + half, half);
		CHECK(step < 2 || placement(tensors, ARRAY_SIZE(tensors)) == settled);
		settled = placement(tensors, ARRAY_SIZE(tensors));
	}
	framework_stop();
}

/* Every launch has two integers side by side that happen to lie inside a tensor. */
static void integers_are_not_pointers(void)
{
	struct tensor stacks[10];
	uint64_t settled = 0;

	framework_start();
	for (size_t i = 0; i < ARRAY_SIZE(stacks); i++)
		stacks[i] = tensor_new((i + 1 < ARRAY_SIZE(stacks) ? 5 : 10) * UNIT);
	litter = stacks[ARRAY_SIZE(stacks) - 1].addr + 3072;
	for (int step = 0; step < 5; step++) {
		for (size_t i = 0; i < ARRAY_SIZE(stacks); i++) {
			look_up(&stacks[i], 1);
			CHECK(step < 3 || placement(stacks, ARRAY_SIZE(stacks)) == settled);
		}
		settled = placement(stacks, ARRAY_SIZE(stacks));
	}
	framework_stop();
}

/* A graph copies what has spilled and what is next to, but not what is sure of its VRAM. */
static void check_graphs_copies(size_t copies)
{
	CHECK_GE(copies, in_ram(weights, WEIGHTS) / UNIT + RESIDENT / 6);
	CHECK_LE(copies, WEIGHTS - RESIDENT / 3);
}

static CUgraphExec capture_step(bool streams)
{
	CUgraphExec graph;
	size_t copies;

	begin_capture(gpu.stream);
	copies = forward(weights, WEIGHTS);
	graph = gpu_instantiate(gpu.stream);
	if (streams)
		check_graphs_copies(copies);
	else
		CHECK_EQ(copies, 0);
	return graph;
}

/* Memory moves under the graph, and it runs beside eager products on another stream. */
static void a_graph_streams(void)
{
	CUstream other;
	CUgraphExec graph;

	framework_start();
	other = gpu_stream();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	graph = capture_step(true);
	for (int replay = 0; replay < 2; replay++) {
		CU(cuGraphLaunch(graph, gpu.stream));
		for (size_t i = 0; i < WEIGHTS; i++)
			multiply_on(other, &weights[i]);
		framework_check();
		decode();
	}
	CU(cuGraphExecDestroy(graph));
	CU(cuStreamDestroy_v2(other));
	framework_stop();
}

/* The second argument says how often. */
static void a_graph_is_replayed(void)
{
	CUgraphExec graph;

	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	graph = capture_step(true);
	for (size_t left = case_number(1); left; left--)
		CU(cuGraphLaunch(graph, gpu.stream));
	framework_check();
}

static void later_graphs_read_in_place(void)
{
	CUgraphExec graphs[4];

	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	for (size_t i = 0; i < ARRAY_SIZE(graphs); i++) {
		forward(weights, WEIGHTS);
		graphs[i] = capture_step(i < 3);
	}
	for (size_t i = 0; i < ARRAY_SIZE(graphs); i++) {
		CU(cuGraphLaunch(graphs[i], gpu.stream));
		framework_check();
		CU(cuGraphExecDestroy(graphs[i]));
	}
	forward(weights, WEIGHTS);
	CU(cuGraphExecDestroy(capture_step(true)));
	framework_stop();
}

/* Its owner may update one graph from another, which fails if only one of them has copies. */
static void another_librarys_graph_is_left_alone(void)
{
	CUgraphExec graph;

	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	CHECK(forward(weights, WEIGHTS));
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK_EQ(forward(weights, WEIGHTS), 0);
	graph = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(graph, gpu.stream));
	framework_check();
	CU(cuGraphExecDestroy(graph));
	framework_stop();
}

static void failed_captures_keep_no_ring(void)
{
	CUgraph graph;

	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	for (int attempt = 0; attempt < 4; attempt++) {
		forward(weights, WEIGHTS);
		begin_capture(gpu.stream);
		CHECK_GE(forward(weights, WEIGHTS), WEIGHTS - RESIDENT);
		CHECK(cuStreamSynchronize(gpu.stream));
		CHECK(cuStreamEndCapture(gpu.stream, &graph));
	}
	framework_stop();
}

/* Triton's kernels are numbered afresh for each graph, so a name says nothing of parameters. */
static CUfunction launch_with(const char *declared, void **params)
{
	char text[256];
	CUfunction kernel;
	CUmodule module;

	snprintf(text, sizeof(text), ".version 6.0 .entry triton_poi_fused_9(%s)", declared);
	CU(cuModuleLoadData(&module, text));
	CU(cuModuleGetFunction(&kernel, module, "triton_poi_fused_9"));
	/* It has no code to run. The shim reads the launch before the driver refuses it. */
	CHECK(cuLaunchKernel(kernel, 0, 1, 1, 1, 1, 1, 0, gpu.stream, params, NULL));
	CU(cuModuleUnload(module));
	return kernel;
}

static void a_handle_and_its_name_are_used_again(void)
{
	void *params[] = { &weights[0].addr, &weights[1].addr };
	void *fewer[] = { &weights[0].addr, (void *)sizeof(u64) };
	size_t again = 0;

	framework_start();
	load(weights, WEIGHTS);
	for (int round = 0; round < 8; round++) {
		CUfunction first = launch_with(".param .u64 a, .param .u64 b", params);

		again += launch_with(".param .u64 a", fewer) == first;
	}
	CHECK(again);
	framework_stop();
}

static void weights_fit_during_the_capture(void)
{
	size_t count = RESIDENT - 2;
	CUdeviceptr cached;
	CUgraphExec graph;

	framework_start();
	load(weights, count);
	cached = gpu_alloc(10 * UNIT);
	for (int step = 0; step < 2; step++) {
		gpu_fill(&gpu, cached, 10 * UNIT, 0);
		CHECK(forward(weights, count));
	}
	CU(cuMemFree_v2(cached));
	run(POINTWISE, weights, NULL);
	CHECK_EQ(in_ram(weights, count), 0);
	begin_capture(gpu.stream);
	CHECK_GE(forward(weights, count), count / 4);
	graph = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(graph, gpu.stream));
	framework_check();
	CU(cuGraphExecDestroy(graph));
	framework_stop();
}

/* With "cudaMallocAsync". The free is what sends later requests to the pool. */
static void a_second_model_can_move(void)
{
	CUdeviceptr addr;

	framework_start();
	load(weights, ENCODER);
	CU(cuMemAllocAsync(&addr, UNIT, gpu.stream));
	CU(cuMemFreeAsync(addr, gpu.stream));
	load(weights + ENCODER, WEIGHTS - ENCODER);
	CHECK(gpu_is_native(weights[ENCODER].addr));
	CHECK(!gpu_is_native(weights[ENCODER + RESIDENT - 6].addr));
	forward(weights, WEIGHTS);
	framework_stop();
}

/* With "cudaMallocAsync". Freeing a region would wait for the GPU. */
static void steps_that_fit_use_the_pool(void)
{
	CUdeviceptr saved[RESIDENT - 4];

	framework_start();
	for (int step = 0; step < 4; step++) {
		for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
			CU(cuMemAllocAsync(&saved[i], UNIT, gpu.stream));
			CHECK(step < 2 || gpu_is_native(saved[i]));
		}
		for (size_t i = 0; i < ARRAY_SIZE(saved); i++)
			CU(cuMemFreeAsync(saved[i], gpu.stream));
	}
	framework_stop();
}

static void fitting_never_waits(void)
{
	framework_start();
	sim_stall(true);
	load(weights, RESIDENT - 2);
	CHECK_EQ(forward(weights, RESIDENT - 2), 0);
	CHECK_EQ(sim_stalled_threads(), 0);
	sim_stall(false);
	framework_stop();
}

static void the_context_ends(void)
{
	framework_start();
	load(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	capture_step(true);
	forward(weights, WEIGHTS);
	framework_check();
	CU(cuDevicePrimaryCtxReset_v2(0));
}

/* SIM_FAIL_CALL names a call that only the shim makes. Each round fails a later one of them. */
static void failures_cost_nothing(void)
{
	struct tensor maps[3];

	framework_start();
	load(weights, WEIGHTS - 8);
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		maps[i] = tensor_new(LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		tensor_free(maps[i]);
	multiply(&weights[WEIGHTS - 9]);
	for (unsigned long nth = 1; nth <= 6; nth++) {
		sim_fail_at(nth, false);
		forward(weights, WEIGHTS - 8);
		sim_fail_at(nth, false);
		for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
			maps[i] = tensor_new(LARGE);
		for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
			run(POINTWISE, &maps[i], NULL);
			tensor_free(maps[i]);
		}
	}
	sim_fail_at(0, false);
	CHECK(sim_failures_injected());
	framework_stop();
	CHECK_EQ(sim_live_objects(), 0);
}

static const struct test_case cases[] = {
	CASE(weights_are_spread_and_streamed),
	CASE(phases_are_followed),
	CASE(activations_are_paged),
	CASE(what_is_read_once_stays),
	CASE(integers_are_not_pointers),
	CASE(a_graph_streams),
	CASE(a_graph_is_replayed),
	CASE(later_graphs_read_in_place),
	CASE(another_librarys_graph_is_left_alone),
	CASE(failed_captures_keep_no_ring),
	CASE(a_handle_and_its_name_are_used_again),
	CASE(weights_fit_during_the_capture),
	CASE(a_second_model_can_move),
	CASE(steps_that_fit_use_the_pool),
	CASE(fitting_never_waits),
	CASE(the_context_ends),
	CASE(failures_cost_nothing),
};

TEST_MAIN(cases)
