/* A KV cache that is larger than the card, beside a model that spills, as llama.cpp uses one. */
#include <stdio.h>
#include <stdlib.h>

#include "common/gpu.h"
#include "step.h"

#define ROW ((size_t)1024) /* bytes for one cell */
#define HEADS 4
#define CELLS 32768
#define SEQUENCE (CELLS * ROW)
#define SEQUENCES 2
/* As in the shim: for so many steps, what was read stays hot. */
#define LINGER 256

struct cache {
	struct gpu gpu;
	struct model *model;
	struct step *step;
	struct ggml_context ctx; /* K, then V */
	struct ggml_buffer *buffer;
	bool transposed;
};

static struct ggml_buffer *try_allocate(struct ggml_context *ctx, size_t cells)
{
	struct ggml_buffer_type *buft = ggml_backend_cuda_buffer_type(0);

	for (ctx->count = 0; ctx->count < 2; ctx->count++) {
		struct ggml_tensor *t = &ctx->tensors[ctx->count];

		snprintf(t->name, sizeof(t->name), "cache_%c_l0", "kv"[ctx->count]);
		stand_in_set_shape(t, 2, ROW / 2, cells, SEQUENCES);
	}
	return ggml_backend_alloc_ctx_tensors_from_buft(ctx, buft);
}

static struct cache *start(bool transposed)
{
	static struct cache c;

	c.transposed = transposed;
	c.model = model_start(0);
	c.gpu = gpu_attach();
	c.buffer = try_allocate(&c.ctx, CELLS);
	CHECK(c.buffer);
	c.step = step_new(c.model, (struct step_shape){ .ids = 4 });
	gpu_fill(&c.gpu, c.buffer->base, c.buffer->size, 1);
	return &c;
}

static struct ggml_tensor attention_view(const struct cache *c, struct ggml_tensor *t, size_t first,
					 size_t count, size_t used)
{
	size_t sequence = t->nb[2];
	struct ggml_tensor view = {
		.ne = { ROW / 2 / HEADS, (int64_t)used, HEADS, (int64_t)count },
		.nb = { 2, ROW, ROW / HEADS, sequence },
		.op = GGML_OP_PERMUTE,
		.view_src = t,
		.view_offs = first * sequence,
	};

	if (c->transposed && t != c->ctx.tensors) {
		view.ne[1] = view.ne[0];
		view.ne[0] = (int64_t)used;
		view.nb[1] = 2 * (size_t)t->ne[1];
		view.nb[2] = sequence / HEADS;
	}
	return view;
}

/* One step of @count sequences from @first. It stores into all of a tensor, and reads a part. */
static void compute(struct cache *c, size_t first, size_t count, size_t used)
{
	struct ggml_cgraph graph = { 0 };
	struct ggml_tensor nodes[4];

	for (size_t i = 0; i < 2; i++) {
		nodes[i] = c->ctx.tensors[i];
		nodes[i].view_src = &c->ctx.tensors[i];
		nodes[i].op = GGML_OP_SET_ROWS;
		nodes[2 + i] = attention_view(c, &c->ctx.tensors[i], first, count, used);
	}
	for (; graph.count < 4; graph.count++)
		graph.nodes[graph.count] = &nodes[graph.count];
	CHECK_EQ(ggml_backend_sched_graph_compute_async(NULL, &graph), 4);
	gpu_compare(&c->gpu, c->buffer->base, KiB, 1);
}

static size_t cells_spilled(const struct cache *c, size_t tensor, size_t sequence, size_t from,
			    size_t to)
{
	CUdeviceptr start = c->ctx.tensors[tensor].data + sequence * SEQUENCE + from * ROW;

	return to - from - gpu_bytes_on(0, start, (to - from) * ROW) / ROW;
}

/* All that is in use is in VRAM. Where an expert cache wants the rest, not much more is. */
static void check_boundary(const struct cache *c, size_t tensor, size_t sequence, size_t used)
{
	size_t slack = used / 4 + 2 * GRANULE / ROW, end = CELLS - GRANULE / ROW;

	CHECK_EQ(cells_spilled(c, tensor, sequence, 0, used), 0);
	if (c->model->moe)
		CHECK_EQ(cells_spilled(c, tensor, sequence, used + slack, end), end - used - slack);
}

static void check_results(struct cache *c, CUgraphExec graph)
{
	step_run(c->step, graph, 1);
	CHECK(gpu_holds(&c->gpu, c->buffer->base, c->buffer->size, 1));
}

static void fills_and_empties(void)
{
	struct cache *c = start(false);
	CUgraphExec graph;

	step_run(c->step, NULL, 1);
	graph = step_capture(c->step);
	for (size_t used = 256; used <= 16384; used *= 4) {
		compute(c, 1, 1, used);
		for (size_t tensor = 0; tensor < 2; tensor++) {
			check_boundary(c, tensor, 0, 0);
			check_boundary(c, tensor, 1, used);
		}
		check_results(c, graph);
	}

	/* A sequence that rests for a while keeps its place. */
	for (int i = 1; i < LINGER; i++)
		compute(c, 0, 2, 4096);
	check_boundary(c, 0, 0, 4096);
	check_boundary(c, 0, 1, 16384);
	compute(c, 0, 2, 4096);
	for (size_t tensor = 0; tensor < 2; tensor++)
		check_boundary(c, tensor, 1, 4096);
	check_results(c, graph);

	/* More is in use than the card holds. */
	compute(c, 0, 2, CELLS);
	CHECK_EQ(cells_spilled(c, 0, 0, 0, 4096), 0);
	check_results(c, graph);
}

/* Every granule of V is read. That is worth VRAM only when a good part of each is. */
static void transposed(void)
{
	struct cache *c = start(true);

	compute(c, 0, 1, 1024);
	check_boundary(c, 0, 0, 1024);
	CHECK_GE(cells_spilled(c, 1, 0, 0, CELLS), CELLS - GRANULE / ROW);

	compute(c, 0, 1, CELLS / 2 - 4096);
	check_boundary(c, 0, 0, CELLS / 2 - 4096);
	CHECK_EQ(cells_spilled(c, 1, 0, 0, CELLS), 0);
	check_boundary(c, 1, 1, 0);
	check_results(c, NULL);
}

/*
 * Reserving less context must not cost more VRAM than reserving much. A transposed V of that size
 * stays, as it would be read across the link.
 */
static void modest_cache(void)
{
	struct cache c = { .model = model_start(0), .transposed = true };
	size_t tensor = SEQUENCES * SEQUENCE / 8;

	c.gpu = gpu_attach();
	c.buffer = try_allocate(&c.ctx, CELLS / 8);
	CHECK(c.buffer);
	gpu_fill(&c.gpu, c.buffer->base, c.buffer->size, 1);
	for (int i = 0; i <= LINGER; i++)
		compute(&c, 0, SEQUENCES, 256);
	CHECK_EQ(gpu_bytes_in_ram(c.buffer->base, 256 * ROW), 0);
	CHECK_GE(gpu_bytes_in_ram(c.buffer->base, tensor), GRANULE);
	CHECK_EQ(gpu_bytes_in_ram(c.ctx.tensors[1].data, tensor - MiB), 0);

	compute(&c, 0, SEQUENCES, CELLS / 8);
	CHECK_EQ(gpu_bytes_in_ram(c.buffer->base, c.buffer->size - MiB), 0);
	CHECK(gpu_holds(&c.gpu, c.buffer->base, c.buffer->size, 1));
	free(c.buffer);
	model_free(c.model);
}

static void too_long(void)
{
	static struct ggml_context ctx;
	struct ggml_buffer_type *buft = ggml_backend_cuda_buffer_type(0);
	struct cache *c = start(false);

	CHECK(!try_allocate(&ctx, 100 * (size_t)CELLS));
	CHECK(!ggml_backend_buft_alloc_buffer(buft, 100 * SEQUENCE));
	check_results(c, NULL);
}

static const struct test_case cases[] = { CASE(fills_and_empties), CASE(transposed),
					  CASE(modest_cache), CASE(too_long) };

TEST_MAIN(cases)
