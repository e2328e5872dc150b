/* Replies between prompts. tests/test_lending.py reads from the log what the cache held. */
#include <string.h>
#include <unistd.h>

#include "common/gpu.h"
#include "step.h"

/* A few more tokens than the shim waits for. */
#define LONG_REPLY 36

struct chat {
	struct model *model;
	struct step *token, *prompt;
};

static struct chat start(bool announced)
{
	struct chat chat = { .model = model_start(0) };

	chat.token = step_new(chat.model, (struct step_shape){ .ids = 2 });
	chat.prompt =
		step_new(chat.model, (struct step_shape){ .batch = true, .announced = announced });
	step_run(chat.prompt, NULL, 1);
	return chat;
}

static void finish(struct chat chat)
{
	step_free(chat.token);
	step_free(chat.prompt);
	model_free(chat.model);
}

/* The token's graph is older than both changes of the cache. */
static void converse(bool announced, int reply)
{
	struct chat chat = start(announced);
	CUgraphExec graph = step_capture(chat.token);

	step_run(chat.token, NULL, reply);
	step_run(chat.token, graph, 2);
	step_run(chat.prompt, NULL, 1);
	step_run(chat.token, graph, 2);
	finish(chat);
}

static void long_reply(void)
{
	converse(true, LONG_REPLY);
}

static void short_reply(void)
{
	converse(true, LONG_REPLY / 2);
}

static void prompt_with_no_warning(void)
{
	converse(false, LONG_REPLY);
}

/* The driver tells of a graph's end from a thread of its own, a little later. */
static void captured_prompt(void)
{
	struct chat chat = start(true);
	CUgraphExec graph = step_capture(chat.prompt);
	bool kept = !strcmp(case_arg(1), "kept");

	if (!kept) {
		CU(cuGraphExecDestroy(graph));
		usleep(200000);
	}
	step_run(chat.token, NULL, LONG_REPLY);
	if (kept)
		step_run(chat.prompt, graph, 1);
	finish(chat);
}

/* Its experts have two tensors of ids, and so run in place with the buffers or without. */
static void reply_in_place(void)
{
	struct chat chat = start(true);
	struct step *step = step_new(
		chat.model, (struct step_shape){ .ids = 2, .repeat = true, .one_graph = true });

	step_run(step, NULL, LONG_REPLY);
	step_free(step);
	finish(chat);
}

/* As ggml's pool does at its first long prompt. A handle that went to RAM would stay there. */
static void pool_outgrows_the_slack(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 2 });
	size_t piece = 6 * MiB;
	CUdeviceptr pool;

	CU(cuMemAddressReserve(&pool, 2 * piece, 0, 0, 0));
	for (size_t at = 0; at < 2 * piece; at += piece) {
		step_run(step, NULL, 2);
		CU(gpu_try_map(0, pool + at, piece, gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0)));
		CHECK_EQ(gpu_bytes_in_ram(pool + at, piece), 0);
	}
	step_run(step, NULL, 1);
	step_free(step);
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(pool_outgrows_the_slack), CASE(long_reply),      CASE(short_reply),
	CASE(prompt_with_no_warning),  CASE(captured_prompt), CASE(reply_in_place)
};

TEST_MAIN(cases)
