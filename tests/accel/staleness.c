/* Ways in which a copy of the weights could go stale, and what must happen instead. */
#include <stdlib.h>
#include <string.h>

#include "common/gpu.h"
#include "common/stall.h"
#include "step.h"

/* So few experts that all are cached, and one layer, so that its matrices stay staged. */
#define HOT_TOKEN ((struct step_shape){ .ids = 4, .among = 2, .repeat = true })
#define WRITE_SIZE 64

static void bump_shadow(const struct model *model, CUdeviceptr addr)
{
	for (int i = 0; i < WRITE_SIZE; i++)
		model_shadow(model, addr)[i]++;
}

static void by_copy(const struct step *step, CUdeviceptr addr)
{
	bump_shadow(step->model, addr);
	CU(cuMemcpyHtoDAsync_v2(addr, model_shadow(step->model, addr), WRITE_SIZE, step->stream));
}

static void by_blocking_copy(const struct step *step, CUdeviceptr addr)
{
	bump_shadow(step->model, addr);
	CU(cuMemcpyHtoD_v2(addr, model_shadow(step->model, addr), WRITE_SIZE));
	CU(cuStreamSynchronize(NULL));
}

static void by_2d_copy(const struct step *step, CUdeviceptr addr)
{
	CUdeviceptr base = step->model->buffer->base;
	CUDA_MEMCPY2D copy = {
		.srcMemoryType = CU_MEMORYTYPE_HOST,
		.srcHost = model_shadow(step->model, addr),
		.srcPitch = WRITE_SIZE,
		.dstMemoryType = CU_MEMORYTYPE_DEVICE,
		.dstDevice = base,
		.dstY = (addr - base) / WRITE_SIZE,
		.dstPitch = WRITE_SIZE,
		.WidthInBytes = WRITE_SIZE,
		.Height = 1,
	};

	bump_shadow(step->model, addr);
	CU(cuMemcpy2DAsync_v2(&copy, step->stream));
}

static void by_memset(const struct step *step, CUdeviceptr addr)
{
	memset(model_shadow(step->model, addr), 0x5a, WRITE_SIZE);
	CU(cuMemsetD8Async(addr, 0x5a, WRITE_SIZE, step->stream));
}

static void by_kernel(const struct step *step, CUdeviceptr addr)
{
	bump_shadow(step->model, addr);
	step_scribble(step, (struct scribble){ addr, 0, WRITE_SIZE });
}

static void by_inner_pointer(const struct step *step, CUdeviceptr addr)
{
	u32 size = WRITE_SIZE;

	addr += 100;
	bump_shadow(step->model, addr);
	CU(cuLaunchKernel(step->bump, 1, 1, 1, 1, 1, 1, 0, step->stream, (void *[]){ &addr, &size },
			  NULL));
}

struct write {
	const struct step *step;
	CUdeviceptr addr;
};

static int launch_write(void *data)
{
	const struct write *write = data;

	by_kernel(write->step, write->addr);
	return 0;
}

/* The graph also reads the tensor as a matrix, which alone would let it be copied. */
static void by_node(const struct step *step, CUdeviceptr addr)
{
	struct graph *graph = step_graph(step, 0, step->count / LAYERS);

	for (enum part part = 0; part < PARTS; part++) {
		const struct ggml_tensor *t = step->model->parts[0][part];

		if (t && t->data == addr)
			graph_node(graph, GGML_OP_ADD, graph_view(graph, t), t, NULL, NULL);
	}
	CU(graph_compute(graph, NULL, launch_write, &(struct write){ step, addr }));
}

/* The driver cannot describe the kernel just then, so the shim does not see its arguments. */
static void by_undescribed_kernel(const struct step *step, CUdeviceptr addr)
{
	sim_hide_kernels(true);
	by_kernel(step, addr);
	sim_hide_kernels(false);
}

/* The copies are made again between the capture and the replay. */
static void by_graph(const struct step *step, CUdeviceptr addr)
{
	CUgraphExec graph;

	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	by_kernel(step, addr);
	graph = gpu_instantiate(step->stream);
	step_launch(step);
	CU(cuGraphLaunch(graph, step->stream));
	CU(cuStreamSynchronize(step->stream));
	CU(cuGraphExecDestroy(graph));
}

static void by_other_context(const struct step *step, CUdeviceptr addr)
{
	CUcontext other;

	CU(cuCtxCreate_v2(&other, 0, 0));
	by_blocking_copy(step, addr);
	CU(cuCtxDestroy_v2(other));
}

/* Neither argument is an address in the model. */
static void by_stealth(const struct step *step, CUdeviceptr addr)
{
	bump_shadow(step->model, addr);
	step_scribble(step, (struct scribble){ addr - GiB * 1024, GiB * 1024, WRITE_SIZE });
}

static void write_and_run(struct step *step, void (*write)(const struct step *, CUdeviceptr))
{
	const struct model *model = step->model;
	CUgraphExec graph = step_capture(step);

	for (enum part part = ATTENTION; part < (model->moe ? PARTS : GATE); part++) {
		step_run(step, NULL, 1);
		write(step, model->parts[0][part]->data);
		step_run(step, model->moe && part % 2 ? graph : NULL, 1);
	}
	CU(cuGraphExecDestroy(graph));
}

static void written(void)
{
	static const struct {
		const char *name;
		void (*write)(const struct step *step, CUdeviceptr addr);
	} ways[] = {
		{ "copy", by_copy },
		{ "blocking_copy", by_blocking_copy },
		{ "2d_copy", by_2d_copy },
		{ "memset", by_memset },
		{ "kernel", by_kernel },
		{ "undescribed_kernel", by_undescribed_kernel },
		{ "node", by_node },
		{ "graph", by_graph },
		{ "inner_pointer", by_inner_pointer },
		{ "other_context", by_other_context },
	};
	struct model *model = model_start(0);
	struct step *step = step_new(model, HOT_TOKEN);
	size_t way = 0;

	while (strcmp(ways[way].name, case_arg(1)) != 0)
		CHECK(++way < ARRAY_SIZE(ways));
	write_and_run(step, ways[way].write);
	step_free(step);
	model_free(model);
}

/* The write is still to come when its call returns. A step that races it must leave no old copy. */
static void written_from_a_stalled_context(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, HOT_TOKEN);
	CUdeviceptr addr = model_large(model, 0)->data;
	CUcontext other;
	CUstream stream;
	void *pinned;

	step_run(step, NULL, 2);
	CU(cuCtxCreate_v2(&other, 0, 0));
	CU(cuMemHostAlloc(&pinned, WRITE_SIZE, 0));
	bump_shadow(model, addr);
	memcpy(pinned, model_shadow(model, addr), WRITE_SIZE);
	stream = gpu_stream();
	stall_begin(stream);
	CU(cuMemcpyHtoDAsync_v2(addr, pinned, WRITE_SIZE, stream));
	CU(cuCtxPopCurrent_v2(&other));
	step_launch(step);
	stall_finish(stream);
	CU(cuCtxDestroy_v2(other));
	step_run(step, NULL, 2);
	step_free(step);
	model_free(model);
}

/* The copies of a graph start early, but not before a write that is earlier in that graph. */
static void written_within_a_graph(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, HOT_TOKEN);
	CUgraphExec graph;

	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	step_launch(step);
	for (enum part part = ATTENTION; part < (model->moe ? PARTS : GATE); part++)
		by_kernel(step, model->parts[0][part]->data);
	step_launch(step);
	graph = gpu_instantiate(step->stream);
	step_run(step, graph, 1);
	step_free(step);
	model_free(model);
}

static void write_every_expert(const struct step *step, int layer)
{
	const struct ggml_tensor *t = step->model->parts[layer][UP];

	for (size_t e = 0; e < EXPERTS; e++)
		by_copy(step, t->data + e * t->nb[2]);
}

/* The third layer's guesses have arrived, and no launch has taken them yet. */
static void written_after_a_guess(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4 });
	size_t two_layers = 2 * step->count / LAYERS;

	for (int i = 0; i < 3; i++) {
		step_choose(step);
		CU(step_try_launch(step, 0, two_layers, step->stream));
		CU(cuCtxSynchronize());
		write_every_expert(step, 2);
		CU(step_try_launch(step, two_layers, step->count, step->stream));
		step_check(step);
	}
	step_free(step);
	model_free(model);
}

/* The end of one prompt prefetches the start of the next. */
static void written_between_prompts(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .batch = true, .among = 12 });
	const struct ggml_tensor *first = model->parts[0][GATE];

	step_run(step, NULL, 2);
	CU(cuCtxSynchronize());
	for (size_t e = 0; e < EXPERTS; e++)
		by_copy(step, first->data + e * first->nb[2]);
	step_run(step, NULL, 1);
	step_free(step);
	model_free(model);
}

/* Real kernels take structs of integers, which can read as an address among the weights. */
static void lookalike(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, HOT_TOKEN);

	for (int i = 0; i < 4; i++) {
		step_run(step, NULL, 1);
		step_scribble(step, (struct scribble){ model->parts[0][UP]->data + 12345, 0, 0 });
	}
	step_free(step);
	model_free(model);
}

/* Kernels may write to a buffer that the engine has not called weights, and leave no sign. */
static void uncertified(void)
{
	struct model *model = model_start(MODEL_UNCERTIFIED);
	struct step *step = step_new(model, HOT_TOKEN);

	write_and_run(step, by_stealth);
	step_free(step);
	model_free(model);
}

/* Under --accel verify, which leaves the program the in-place result. */
static void corrupt_slot(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 1, .among = 1 });
	u64 trace[2] = { model->parts[LAYERS - 1][DOWN]->data, 0 };

	step_run(step, NULL, 2);
	step->trace = gpu_alloc(sizeof(trace));
	CU(cuMemcpyHtoDAsync_v2(step->trace, trace, sizeof(trace), step->stream));
	CU(step_try_launch(step, step->count - 1, step->count, step->stream));
	CU(cuMemcpyDtoHAsync_v2(trace, step->trace, sizeof(trace), step->stream));
	CU(cuStreamSynchronize(step->stream));
	CHECK(trace[1] - model->buffer->base >= model->buffer->size && trace[1]);

	CU(cuMemFree_v2(step->trace));
	step->trace = 0;
	step_scribble(step, (struct scribble){ trace[1], 0, 1 });
	step_run(step, NULL, 1);
	step_free(step);
	model_free(model);
}

/* Ends the capture, and launches the graph once. */
static CUresult try_replay(const struct step *step)
{
	CUgraphExec exec;
	CUgraph graph;
	CUresult err = cuStreamEndCapture(step->stream, &graph);

	if (err)
		return err;
	CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
	err = cuGraphLaunch(exec, step->stream);
	CU(cuStreamSynchronize(step->stream));
	CU(cuGraphExecDestroy(exec));
	CU(cuGraphDestroy(graph));
	return err;
}

/* A pass that reports no error must be right, whichever driver call fails inside it. */
static bool survives_failure(struct step *step, unsigned long nth)
{
	bool captured = !strcmp(case_arg(1), "capture");
	unsigned long before = sim_failures_injected();
	CUresult err;

	step_choose(step);
	if (captured)
		CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	sim_fail_at(nth, false);
	err = step_try_launch(step, 0, step->count, step->stream);
	sim_fail_at(0, false);
	if (captured && try_replay(step))
		err = CUDA_ERROR_UNKNOWN;
	if (!err)
		step_check(step);

	/* Weights on disk have no slow path to fall back on. */
	step_choose(step);
	if (step_try_launch(step, 0, step->count, step->stream))
		CHECK(getenv("GREENBOOST_DISK"));
	else
		step_check(step);
	return sim_failures_injected() > before;
}

/* The first pass includes the start of the fast path, so each trial loads the model afresh. */
static void failures(void)
{
	struct step_shape shape = { .ids = 2, .batch = !strcmp(case_arg(1), "prompt") };
	bool warm = strcmp(case_arg(1), "start") != 0, failed = true;
	struct model *model = model_start(0);
	unsigned int flags = model->moe ? MODEL_MOE : MODEL_DENSE;
	size_t objects = 0;

	for (unsigned long nth = 1; failed; nth += case_number(2)) {
		struct step *step = step_new(model, shape);

		step_run(step, NULL, warm);
		/* One layer is enough to meet every call. */
		step->count = step->count / LAYERS;
		failed = survives_failure(step, nth);
		step_free(step);
		model_free(model);
		if (objects)
			CHECK_EQ(sim_live_objects(), objects);
		objects = sim_live_objects();
		model = model_load(flags, 1);
	}
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(written),
	CASE(lookalike),
	CASE(written_within_a_graph),
	CASE(written_from_a_stalled_context),
	CASE(uncertified),
	CASE(corrupt_slot),
	CASE(failures),
	CASE(written_after_a_guess),
	CASE(written_between_prompts),
};

TEST_MAIN(cases)
