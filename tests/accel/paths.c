/* Each path gives the host's result. tests/test_accel.py checks which path was taken. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/gpu.h"
#include "step.h"

#define TOKEN ((struct step_shape){ .ids = 4 })
#define PROMPT ((struct step_shape){ .batch = true })

static void run_alone(const struct model *model, struct step_shape shape, bool graph, int times)
{
	struct step *step = step_new(model, shape);
	CUgraphExec exec = graph ? step_capture(step) : NULL;

	step_run(step, exec, times);
	if (exec)
		CU(cuGraphExecDestroy(exec));
	step_free(step);
}

static void one_shape(struct step_shape shape, int times)
{
	struct model *model = model_start(0);

	run_alone(model, shape, !strcmp(case_arg(1), "graph"), times);
	model_free(model);
}

static void tokens(void)
{
	one_shape(TOKEN, 8);
}

static void many_tokens(void)
{
	one_shape(TOKEN, 40);
}

static void foretold_by_another_token(void)
{
	one_shape((struct step_shape){ .ids = 4, .foreteller = 1 }, 8);
}

static void prompts(void)
{
	one_shape(PROMPT, 3);
}

static void few_sequences(void)
{
	one_shape((struct step_shape){ .batch = true, .few = true, .among = 3 }, 4);
}

/* The graph's guesses are those of when it was captured, and its ids are new each time. */
static void prompt_after_prompt(void)
{
	struct model *model = model_start(0);

	run_alone(model, PROMPT, false, 1);
	run_alone(model, PROMPT, !strcmp(case_arg(1), "graph"), 3);
	model_free(model);
}

/* The shim gives up waiting to hear which experts are used, once in each step. */
static void prompt_on_a_slow_gpu(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, PROMPT);

	step_run(step, NULL, 2);
	step_choose(step);
	sim_stall(true);
	step_launch(step);
	sim_stall(false);
	step_check(step);
	step_free(step);
	model_free(model);
}

/* It ends while the second layer's guesses are on their way. */
static void graph_of_one_layer(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	size_t whole = step->count;
	CUgraphExec graph;

	step->count /= LAYERS;
	graph = step_capture(step);
	step->count = whole;
	for (int i = 0; i < 4; i++) {
		step_choose(step);
		CU(cuGraphLaunch(graph, step->stream));
		CU(step_try_launch(step, whole / LAYERS, whole, step->stream));
		step_check(step);
	}
	step_free(step);
	model_free(model);
}

/* llama.cpp cuts a step into graphs wherever its count of nodes runs out. */
static void graph_cut_after_a_router(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec head = NULL, rest;

	step_run(step, NULL, 1);
	step->head = &head;
	rest = step_capture(step);
	for (int i = 0; i < 4; i++) {
		step_choose(step);
		CU(cuGraphLaunch(head, step->stream));
		CU(cuGraphLaunch(rest, step->stream));
		step_check(step);
	}
	step_free(step);
	model_free(model);
}

/* Prints what the backend would find in its variable. */
static void size_of_graphs(void)
{
	const char *size;

	tokens();
	size = getenv("GGML_CUDA_GRAPH_CHUNK_SIZE");
	CHECK(getenv("GREENBOOST_VRAM"));
	puts(size ? size : "unset");
}

/* Prints the bytes that the last of several prompts, each with other experts, has had copied. */
static void unlike_prompts(void)
{
	struct model *model = model_start(0);
	bool foretold = !strcmp(case_arg(1), "foretold");
	struct step *step =
		step_new(model, (struct step_shape){ .batch = true, .foretold = foretold });
	size_t before;

	step_run(step, NULL, 2);
	before = sim_bytes_copied();
	step_run(step, NULL, 1);
	printf("%zu\n", sim_bytes_copied() - before);
	step_free(step);
	model_free(model);
}

static void separate_gate(void)
{
	one_shape((struct step_shape){ .ids = 4, .separate = true }, 4);
}

static void separate_prompts(void)
{
	one_shape((struct step_shape){ .batch = true, .separate = true }, 3);
}

/* Every batch uses nearly the same experts. */
static void similar_prompts(void)
{
	one_shape((struct step_shape){ .batch = true, .separate = true, .from = 18 }, 6);
}

static void same_layer_again(void)
{
	one_shape((struct step_shape){ .ids = 4, .repeat = true }, 4);
}

static void many_ids(void)
{
	one_shape((struct step_shape){ .ids = 12 }, 4);
}

static void few_experts(void)
{
	one_shape((struct step_shape){ .ids = 4, .among = 2 }, 8);
}

/* A prompt, then one token at a time, then several: with each layout of the parameters. */
static void every_layout(void)
{
	struct model *model = model_start(0);
	bool graph = !strcmp(case_arg(1), "graph");

	for (enum layout layout = 0; layout < LAYOUTS; layout++) {
		run_alone(model, (struct step_shape){ layout, .batch = true }, graph, 1);
		run_alone(model, (struct step_shape){ layout, .ids = 4, .scales = true }, graph, 2);
		run_alone(model, (struct step_shape){ layout, .ids = 2, .tokens = 3 }, graph, 2);
	}
	model_free(model);
}

/* One launch names cached experts, and dense matrices that have spilled. */
static void shared_expert(void)
{
	struct model *model = model_start(MODEL_WIDE);

	run_alone(model, (struct step_shape){ .ids = 4, .shared = true },
		  !strcmp(case_arg(1), "graph"), 3);
	model_free(model);
}

static void without_a_graph(void)
{
	one_shape((struct step_shape){ .ids = 4, .unseen = true }, 3);
}

static void two_tensors_of_ids(void)
{
	one_shape((struct step_shape){ .ids = 4, .repeat = true, .one_graph = true }, 2);
}

/* As ggml does whenever a step's shape changes: it captures again, and updates what it has. */
static void updated_graph(void)
{
	struct model *model = model_start(0);
	struct step *steps[] = { step_new(model, TOKEN), step_new(model, TOKEN) };
	CUgraphExec exec = step_capture(steps[0]);

	step_run(steps[0], exec, 2);
	for (int i = 1; i < 5; i++) {
		CUgraphExecUpdateResultInfo info;
		struct step *step = steps[i % 2];
		CUgraph graph;

		CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
		step_launch(step);
		CU(cuStreamEndCapture(step->stream, &graph));
		/* Probation has made each step's first capture a little longer. */
		if (cuGraphExecUpdate_v2(exec, graph, &info)) {
			CHECK_GE(2, i);
			CU(cuGraphExecDestroy(exec));
			CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
		}
		CU(cuGraphDestroy(graph));
		step_run(step, exec, 2);
	}
	CU(cuGraphExecDestroy(exec));
	step_free(steps[0]);
	step_free(steps[1]);
	model_free(model);
}

static void tokens_share_experts(void)
{
	one_shape((struct step_shape){ .ids = 2, .tokens = 3, .among = 2 }, 4);
}

static void more_ids_than_slots(void)
{
	one_shape((struct step_shape){ .ids = 10, .tokens = 3 }, 3);
}

static void after_a_prompt(void)
{
	struct model *model = model_start(0);

	run_alone(model, (struct step_shape){ .batch = true, .among = 2 }, false, 3);
	run_alone(model, (struct step_shape){ .ids = 4, .among = 2 }, false, 1);
	model_free(model);
}

/* Nothing orders the streams but the shim. */
static void streams_at_once(void)
{
	struct model *model = model_start(0);
	struct step *steps[] = { step_new(model, TOKEN), step_new(model, PROMPT),
				 step_new(model, TOKEN), step_new(model, PROMPT) };
	CUgraphExec graph = step_capture(steps[0]);

	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
			step_choose(steps[i]);
		step_launch(steps[1]);
		CU(cuGraphLaunch(graph, steps[0]->stream));
		step_launch(steps[2]);
		step_launch(steps[3]);
		for (size_t i = ARRAY_SIZE(steps); i--;)
			step_check(steps[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		step_free(steps[i]);
	model_free(model);
}

static void follow(CUstream stream, CUstream leader)
{
	CUevent event;

	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	CU(cuEventRecord(event, leader));
	CU(cuStreamWaitEvent(stream, event, 0));
	CU(cuEventDestroy_v2(event));
}

static void forked_capture(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUstream branch = gpu_stream();

	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	follow(branch, step->stream);
	for (size_t i = 0; i < step->count; i++)
		CU(step_try_launch(step, i, i + 1, i % 3 ? branch : step->stream));
	follow(step->stream, branch);
	step_run(step, gpu_instantiate(step->stream), 4);
	step_free(step);
	model_free(model);
}

struct worker {
	pthread_t thread;
	CUcontext ctx;
	struct step *step;
	CUgraphExec graph;
};

static void *work(void *data)
{
	struct worker *worker = data;

	CU(cuCtxSetCurrent(worker->ctx));
	step_run(worker->step, worker->graph, 4);
	return NULL;
}

/* Meanwhile allocations come and go, and make the cache shrink and grow. */
static void threads(void)
{
	struct model *model = model_start(0);
	struct worker workers[3] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		CU(cuCtxGetCurrent(&workers[i].ctx));
		workers[i].step = step_new(model, i == 2 ? PROMPT : TOKEN);
	}
	workers[0].graph = step_capture(workers[0].step);
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < 4; i++)
		CU(cuMemFree_v2(gpu_alloc(6 * MiB)));
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		CHECK(!pthread_join(workers[i].thread, NULL));
		step_free(workers[i].step);
	}
	model_free(model);
}

/* A graph outlives every change in the cache's size and in where the weights are. */
static void yields_to_allocations(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);
	size_t piece = 4 * MiB, free_before;
	CUdeviceptr hot[6];

	step_run(step, graph, 6);
	free_before = gpu_free_bytes();
	for (size_t i = 0; i < ARRAY_SIZE(hot); i++) {
		hot[i] = gpu_alloc(piece);
		CHECK_EQ(gpu_bytes_in_ram(hot[i], piece), 0);
		CU(cuMemsetD8Async(hot[i], 0xff, piece, step->stream));
		step_run(step, graph, 1);
	}
	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		CU(cuMemFree_v2(hot[i]));
	step_run(step, graph, 6);
	CHECK_EQ(gpu_free_bytes(), free_before);
	step_free(step);
	model_free(model);
}

static void two_models(void)
{
	struct model *first = model_start(0), *second = model_load(MODEL_MOE, 2);
	struct step *step = step_new(first, TOKEN);
	CUgraphExec graph = step_capture(step);

	run_alone(second, TOKEN, true, 2);
	step_run(step, graph, 2);
	run_alone(second, PROMPT, false, 2);
	model_free(second);
	step_run(step, NULL, 2);
	step_run(step, graph, 2);
	step_free(step);
	model_free(first);
}

/* The next model is likely to get the same addresses. */
static void reload(void)
{
	struct model *model = model_start(0);
	unsigned int flags = model->moe ? MODEL_MOE : MODEL_DENSE;
	size_t objects = 0;

	for (int seed = 2; seed < 4; seed++) {
		run_alone(model, TOKEN, seed % 2, 2);
		model_free(model);
		if (on_simulator() && objects)
			CHECK_EQ(sim_live_objects(), objects);
		objects = on_simulator() ? sim_live_objects() : 0;
		model = model_load(flags, seed);
	}
	run_alone(model, TOKEN, false, 2);
	model_free(model);
}

static void context_reset(void)
{
	struct model *model = model_start(0);

	run_alone(model, TOKEN, false, 2);
	CU(cuDevicePrimaryCtxReset_v2(0));
	model->buffer->base = 0;
	model_free(model);

	model = model_start(0);
	run_alone(model, TOKEN, true, 2);
	model_free(model);
}

static void shuffled(void)
{
	struct model *model = model_start(MODEL_SHUFFLED);

	run_alone(model, TOKEN, false, 2);
	run_alone(model, PROMPT, false, 1);
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(tokens),
	CASE(many_tokens),
	CASE(graph_cut_after_a_router),
	CASE(unlike_prompts),
	CASE(size_of_graphs),
	CASE(foretold_by_another_token),
	CASE(prompts),
	CASE(few_sequences),
	CASE(prompt_after_prompt),
	CASE(prompt_on_a_slow_gpu),
	CASE(graph_of_one_layer),
	CASE(separate_gate),
	CASE(separate_prompts),
	CASE(similar_prompts),
	CASE(same_layer_again),
	CASE(many_ids),
	CASE(few_experts),
	CASE(without_a_graph),
	CASE(two_tensors_of_ids),
	CASE(updated_graph),
	CASE(after_a_prompt),
	CASE(streams_at_once),
	CASE(forked_capture),
	CASE(threads),
	CASE(yields_to_allocations),
	CASE(two_models),
	CASE(reload),
	CASE(context_reset),
	CASE(shuffled),
	CASE(shared_expert),
	CASE(every_layout),
	CASE(tokens_share_experts),
	CASE(more_ids_than_slots),
};

TEST_MAIN(cases)
