/*
 * An engine that replays a CUDA graph until its nodes change, as ggml's backend does, while memory
 * moves under it. Arguments: the kind of model, and the VRAM that it may have.
 */
#include <stdlib.h>
#include <unistd.h>

#include "common/rival.h"
#include "step.h"

#define BITE (16 * MiB)

struct engine {
	struct model *model;
	struct step *step;
	struct ggml_backend *backend;
	struct graph *nodes;
	CUgraphExec graph;
	int captures;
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

static void decode(struct engine *e, int tokens)
{
	for (int i = 0; i < tokens; i++) {
		step_choose(e->step);
		CU((CUresult)ggml_backend_sched_graph_compute_async(e->backend, &e->nodes->ggml));
		step_check(e->step);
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

static void first_node_works_in_place(void)
{
	struct ggml_tensor *first;
	struct engine e;

	start(&e);
	first = e.nodes->ggml.nodes[0];
	first->src[1] = graph_tensor(e.nodes, GGML_TYPE_F32, first->data, 1, 1);
	take_until_more_spills(&e);
	CHECK_EQ(e.captures, 1);
	finish(&e);
}

static const struct test_case cases[] = { CASE(spills_under_a_graph), CASE(staged_weights_return),
					  CASE(older_graph_lives_on),
					  CASE(first_node_works_in_place) };

TEST_MAIN(cases)
