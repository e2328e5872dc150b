/*
 * An engine that replays a CUDA graph until its nodes change, as ggml's backend does, while memory
 * moves under it. Arguments: the kind of model, and the VRAM that it may have.
 */
#include <stdlib.h>
#include <unistd.h>

#include "common/rival.h"
#include "step.h"

#define BITE (16 * MiB)
#define MANY_SPLITS 600

struct engine {
	struct model *model;
	struct step *step;
	struct ggml_backend *backend;
	struct graph *nodes;
	CUgraphExec graph;
	int captures, other_splits;
};

static int capture_and_replay(void *data)
{
	struct engine *e = data;
	CUstream stream = e->step->stream;

	if (e->backend->changed) {
		CUgraphExec old = e->graph;

		CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
		step_launch(e->step);
		e->graph = gpu_instantiate(stream);
		if (old)
			CU(cuGraphExecDestroy(old));
		e->backend->changed = false;
		e->captures++;
	}
	return (int)cuGraphLaunch(e->graph, stream);
}

static void compute_other_splits(const struct engine *e)
{
	static struct ggml_tensor firsts[MANY_SPLITS];
	struct ggml_backend cpu = *e->backend;

	for (int i = 0; i < e->other_splits; i++) {
		struct ggml_cgraph split = { .count = 1, .nodes = { &firsts[i] } };

		CHECK_EQ(ggml_backend_graph_compute_async(&cpu, &split, 0), 1);
	}
}

static void decode(struct engine *e, int tokens)
{
	for (int i = 0; i < tokens; i++) {
		step_choose(e->step);
		CU((CUresult)ggml_backend_sched_graph_compute_async(e->backend, &e->nodes->ggml));
		step_check(e->step);
		compute_other_splits(e);
	}
}

static void start(struct engine *e)
{
	rival_start();
	gpu_open(0);
	rival_leave_free(case_number(1) + RIVAL_HEADROOM);
	*e = (struct engine){ .model = model_start(0) };
	e->step = step_new(e->model, (struct step_shape){ .ids = 4, .unseen = true });
	e->backend =
		ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_cuda_reg(), 0), NULL);
	CHECK(e->backend);
	e->nodes = step_graph(e->step, 0, e->step->count);
	e->nodes->ggml.launch = capture_and_replay;
	e->nodes->ggml.data = e;
	decode(e, 6);
}

static void finish(struct engine *e)
{
	CU(cuGraphExecDestroy(e->graph));
	free(e->nodes);
	free(e->backend);
	step_free(e->step);
	model_free(e->model);
}

static size_t in_ram(const struct engine *e)
{
	return gpu_bytes_in_ram(e->model->buffer->base, e->model->buffer->size);
}

static void check_at_rest(struct engine *e)
{
	int captures;

	decode(e, 5);
	captures = e->captures;
	decode(e, 6);
	CHECK_EQ(e->captures, captures);
}

static void take_until_more_spills(struct engine *e)
{
	size_t before = in_ram(e);

	while (in_ram(e) == before) {
		rival_take(BITE);
		UNTIL(rival_sees_free() >= RIVAL_HEADROOM, decode(e, 1));
	}
	check_at_rest(e);
}

/* The model fits at first, so its first graph has nothing of the fast path in it. */
static void spills_under_a_graph(void)
{
	struct engine e;

	start(&e);
	CHECK_EQ(in_ram(&e), 0);
	CHECK_EQ(e.captures, 1);
	take_until_more_spills(&e);
	CHECK_GE(e.captures, 2);
	CHECK_EQ(e.nodes->ggml.nodes[0]->op, GGML_OP_MUL_MAT);
	finish(&e);
}

static void staged_weights_return(void)
{
	struct engine e;
	size_t before;

	start(&e);
	before = in_ram(&e);
	take_until_more_spills(&e);
	rival_go_away();
	UNTIL(in_ram(&e) <= before + GRANULE, decode(&e, 1), usleep(100000));
	check_at_rest(&e);
	finish(&e);
}

/* A second graph, which the engine never captures again, still copies what it staged. */
static void older_graph_lives_on(void)
{
	CUgraphExec older;
	struct engine e;
	size_t before;

	start(&e);
	before = in_ram(&e);
	take_until_more_spills(&e);
	older = e.graph;
	e.graph = NULL;
	e.backend->changed = true;

	rival_go_away();
	for (int captures = e.captures + 1; e.captures <= captures; usleep(100000))
		decode(&e, 1);
	step_run(e.step, older, 2);
	CU(cuGraphExecDestroy(older));
	UNTIL(in_ram(&e) <= before + GRANULE, decode(&e, 1), usleep(100000));
	finish(&e);
}

/* It has staged weights, and then gives no graph. */
static void fail_to_capture(const struct engine *e)
{
	struct step seen = *e->step;
	CUgraph graph;

	seen.shape.unseen = false;
	CU(cuStreamBeginCapture_v2(e->step->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	step_launch(&seen);
	CHECK(cuStreamSynchronize(e->step->stream));
	CHECK(cuStreamEndCapture(e->step->stream, &graph));
}

static void after_a_failed_capture(void)
{
	struct engine e;
	size_t before;

	start(&e);
	before = in_ram(&e);
	take_until_more_spills(&e);
	fail_to_capture(&e);
	rival_go_away();
	UNTIL(in_ram(&e) <= before + GRANULE, decode(&e, 1), usleep(100000));
	finish(&e);
}

/* As with experts on the CPU, where each layer has a split that is never captured. */
static void among_many_splits(void)
{
	struct engine e;

	start(&e);
	e.other_splits = MANY_SPLITS;
	take_until_more_spills(&e);
	CHECK_GE(e.captures, 2);
	finish(&e);
}

static const struct test_case cases[] = { CASE(spills_under_a_graph), CASE(staged_weights_return),
					  CASE(older_graph_lives_on), CASE(after_a_failed_capture),
					  CASE(among_many_splits) };

TEST_MAIN(cases)
