/* A compute buffer that is sized for a prompt, beside a model that spills. */
#include <stdlib.h>

#include "common/gpu.h"
#include "step.h"

#define SIZE (40 * MiB)
/* Where a step has its input and its result, however few its tokens. */
#define INPUT (10 * MiB)
#define RESULT (30 * MiB)
#define TOKEN (16 * KiB)
#define PROMPT 512
/* As in the shim: for so many steps, what was used stays hot. */
#define LINGER 32
/* And for so many more it keeps its VRAM from the expert cache. */
#define IDLE 512

struct engine {
	struct gpu gpu;
	struct model *model;
	struct step *step;
	struct ggml_buffer *buffer;
	CUdeviceptr scratch;
};

static struct engine start(void)
{
	struct engine e = { .model = model_start(0) };

	e.gpu = gpu_attach();
	e.buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cuda_buffer_type(0), SIZE);
	CHECK(e.buffer);
	e.scratch = e.buffer->base;
	e.step = step_new(e.model, (struct step_shape){ .ids = 4 });
	gpu_fill(&e.gpu, e.scratch, SIZE, 1);
	return e;
}

static void finish(struct engine *e)
{
	CHECK(gpu_holds(&e->gpu, e->scratch, SIZE, 1));
	step_free(e->step);
	CU(cuMemFree_v2(e->scratch));
	free(e->buffer);
	model_free(e->model);
}

/* The input is no node, and the view's strides span more than it reads. */
static void compute(struct engine *e, CUdeviceptr base, size_t tokens)
{
	struct ggml_tensor input = { .data = base + INPUT }, result = { .data = base + RESULT };
	struct ggml_tensor view = { .data = input.data, .view_src = &input, .src = { &input } };
	struct ggml_cgraph graph = { .count = 2, .nodes = { &view, &result } };

	stand_in_set_shape(&input, 4, TOKEN / 4, tokens, 1);
	stand_in_set_shape(&result, 4, TOKEN / 4, tokens, 1);
	stand_in_set_shape(&view, 4, SIZE / 4, 1, 1);
	result.src[0] = e->model->parts[0][ATTENTION];
	result.src[2] = &view;
	CHECK_EQ(ggml_backend_sched_graph_compute_async(NULL, &graph), 2);
	gpu_compare(&e->gpu, e->scratch, KiB, 1);
}

static size_t weights_spilled(const struct engine *e)
{
	return gpu_bytes_in_ram(e->model->buffer->base, e->model->buffer->size);
}

static void check_in_vram(const struct engine *e, size_t tokens)
{
	CHECK_EQ(gpu_bytes_in_ram(e->scratch + INPUT, tokens * TOKEN), 0);
	CHECK_EQ(gpu_bytes_in_ram(e->scratch + RESULT, tokens * TOKEN), 0);
}

static void follows_the_batch(void)
{
	struct engine e = start();
	size_t before, decoding;
	CUgraphExec graph;

	step_run(e.step, NULL, 1);
	before = weights_spilled(&e);

	compute(&e, e.scratch, 1);
	check_in_vram(&e, 1);
	decoding = gpu_bytes_in_ram(e.scratch, SIZE);
	CHECK_GE(before, weights_spilled(&e) + 16 * MiB);
	graph = step_capture(e.step);
	step_run(e.step, graph, 1);

	compute(&e, e.scratch, PROMPT);
	check_in_vram(&e, PROMPT);
	CHECK_GE(decoding, gpu_bytes_in_ram(e.scratch, SIZE) + GRANULE);
	step_run(e.step, graph, 1);
	step_run(e.step, NULL, 1);

	for (int i = 1; i < LINGER; i++)
		compute(&e, e.scratch, 1);
	check_in_vram(&e, PROMPT);
	compute(&e, e.scratch, 1);
	check_in_vram(&e, 1);
	CHECK_EQ(gpu_bytes_in_ram(e.scratch, SIZE), decoding);
	step_run(e.step, graph, 1);
	finish(&e);
}

/* Not for registered memory, which cannot move while a graph copies from it. */
static void under_an_older_graph(void)
{
	struct engine e = start();
	CUgraphExec graph;
	size_t before;

	step_run(e.step, NULL, 1);
	graph = step_capture(e.step);
	before = weights_spilled(&e);

	compute(&e, e.scratch, 1);
	CHECK_GE(before, weights_spilled(&e) + 16 * MiB);
	step_run(e.step, graph, 1);
	finish(&e);
}

/* A matrix is copied ahead, and more of it has spilled by the time that it is read. */
static void moves_within_a_step(void)
{
	struct engine e = start();

	for (size_t half = 1; half < e.step->count; half++) {
		size_t before;

		for (int i = 0; i < LINGER; i++)
			compute(&e, e.scratch, 1);
		step_run(e.step, NULL, 1);
		before = weights_spilled(&e);

		step_choose(e.step);
		CU(step_try_launch(e.step, 0, half, e.step->stream));
		compute(&e, e.scratch, PROMPT);
		CHECK_GE(weights_spilled(&e), before + GRANULE);
		CU(step_try_launch(e.step, half, e.step->count, e.step->stream));
		step_check(e.step);
	}
	finish(&e);
}

/* Graphs that are allocated only later, or that are another model's, say nothing of it. */
static void undescribed(void)
{
	struct engine e = start();

	compute(&e, 0, 1);
	step_run(e.step, NULL, 1);
	CHECK_EQ(gpu_bytes_in_ram(e.scratch, SIZE), 0);
	finish(&e);
}

/* What a prompt has used stays through a short reply, and the cache has it in a long one. */
static void beside_a_cache(void)
{
	struct engine e = start();
	size_t unused;

	compute(&e, e.scratch, 1);
	step_run(e.step, NULL, 1);
	check_in_vram(&e, 1);
	CHECK_GE(gpu_bytes_in_ram(e.scratch, SIZE), SIZE - 2 * GRANULE);

	compute(&e, e.scratch, PROMPT);
	unused = gpu_bytes_in_ram(e.scratch, SIZE);
	CHECK_EQ(unused, SIZE - 2 * PROMPT * TOKEN);
	for (int i = 0; i <= LINGER; i++)
		compute(&e, e.scratch, 1);
	step_run(e.step, NULL, 1);
	CHECK_EQ(gpu_bytes_in_ram(e.scratch, SIZE), unused);

	for (int i = 0; i < IDLE; i++)
		compute(&e, e.scratch, 1);
	step_run(e.step, NULL, 1);
	check_in_vram(&e, 1);
	CHECK_GE(gpu_bytes_in_ram(e.scratch, SIZE), SIZE - 2 * GRANULE);
	compute(&e, e.scratch, PROMPT);
	check_in_vram(&e, PROMPT);
	step_run(e.step, NULL, 1);
	finish(&e);
}

static const struct test_case cases[] = { CASE(follows_the_batch), CASE(under_an_older_graph),
					  CASE(moves_within_a_step), CASE(undescribed),
					  CASE(beside_a_cache) };

TEST_MAIN(cases)
