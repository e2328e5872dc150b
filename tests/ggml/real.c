/*
 * The adapter against a real ggml, on the CPU. It includes ggml's own headers, so test_ggml.py
 * compiles it once those have been installed.
 */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <stdlib.h>
#include <string.h>

#include "common/check.h"
#include "engines/ggml/layout.h"
#include "engines/ggml/structs.h"
#include "engines/ggml/uses.h"
#include "policy/heat.h"

#define WIDTH 1024
#define HIDDEN 64
#define EXPERTS 16
#define USED 4
#define TOKENS 3
#define CELLS 512
#define HEADS 2

#define SAME_FIELD(field)                                                        \
	_Static_assert(offsetof(struct gb_ggml_tensor, field) ==                 \
				       offsetof(struct ggml_tensor, field) &&    \
			       sizeof(((struct gb_ggml_tensor *)0)->field) <=    \
				       sizeof(((struct ggml_tensor *)0)->field), \
		       #field)

SAME_FIELD(type);
SAME_FIELD(buffer);
SAME_FIELD(ne);
SAME_FIELD(nb);
SAME_FIELD(op);
SAME_FIELD(src);
SAME_FIELD(view_src);
SAME_FIELD(view_offs);
SAME_FIELD(data);
SAME_FIELD(name);
_Static_assert(ARRAY_SIZE(((struct gb_ggml_tensor *)0)->src) == GGML_MAX_SRC, "sources");
_Static_assert(GB_GGML_USAGE_WEIGHTS == GGML_BACKEND_BUFFER_USAGE_WEIGHTS, "usage");
_Static_assert(GB_GGML_TYPE_F32 == GGML_TYPE_F32 && GGML_OP_NONE == 0, "numbers");

static struct gb_ggml adapter;
static struct gb_step step;
/* Graphs are read through this, which is the adapter unless the case is to do without symbols. */
static struct gb_ggml reader;

static struct {
	struct ggml_context *weights, *cache, *ctx;
	struct ggml_cgraph *graph;
	struct ggml_tensor *norm, *dense, *half, *router, *up, *bias, *scale, *keys, *values;
	struct ggml_tensor *x, *ids;
} m;

static struct ggml_context *new_context(void)
{
	return ggml_init((struct ggml_init_params){ 4 * MiB, NULL, true });
}

static struct ggml_tensor *named(struct ggml_context *ctx, const char *name, enum ggml_type type,
				 int64_t ne0, int64_t ne1, int64_t ne2)
{
	return ggml_set_name(ggml_new_tensor_3d(ctx, type, ne0, ne1, ne2), name);
}

static void describe_model(void)
{
	struct ggml_context *ctx = m.weights = new_context();

	CHECK(gb_ggml_bind(&adapter, ggml_nbytes));
	m.norm = named(ctx, "blk.0.ffn_norm.weight", GGML_TYPE_F32, WIDTH, 1, 1);
	m.dense = named(ctx, "blk.0.attn_q.weight", GGML_TYPE_Q8_0, WIDTH, WIDTH, 1);
	m.half = named(ctx, "blk.0.attn_k.weight", GGML_TYPE_F16, WIDTH, WIDTH, 1);
	m.router = named(ctx, "blk.0.ffn_gate_inp.weight", GGML_TYPE_F32, WIDTH, EXPERTS, 1);
	m.up = named(ctx, "blk.0.ffn_up_exps.weight", GGML_TYPE_Q4_K, WIDTH, HIDDEN, EXPERTS);
	m.bias = named(ctx, "blk.0.ffn_up_exps.bias", GGML_TYPE_F32, HIDDEN, EXPERTS, 1);
	m.scale = named(ctx, "blk.0.ffn_up_exps.scale", GGML_TYPE_F32, EXPERTS, 1, 1);
}

/* Up to the router's choice, as llama.cpp builds it. */
static void start_graph(void)
{
	ggml_backend_buffer_type_t type = ggml_backend_cpu_buffer_type();
	struct ggml_tensor *order;

	describe_model();
	ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors_from_buft(m.weights, type),
				      GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
	m.cache = new_context();
	m.keys = named(m.cache, "cache_k_l0", GGML_TYPE_F16, WIDTH, CELLS, 2);
	m.values = named(m.cache, "cache_v_l0", GGML_TYPE_F16, WIDTH, CELLS, 2);
	CHECK(ggml_backend_alloc_ctx_tensors_from_buft(m.cache, type));

	m.ctx = new_context();
	m.graph = ggml_new_graph(m.ctx);
	m.x = ggml_mul(m.ctx, ggml_new_tensor_2d(m.ctx, GGML_TYPE_F32, WIDTH, TOKENS), m.norm);
	order = ggml_argsort(m.ctx, ggml_mul_mat(m.ctx, m.router, m.x), GGML_SORT_ORDER_DESC);
	m.ids = ggml_view_2d(m.ctx, order, USED, TOKENS, order->nb[1], 0);
}

static struct ggml_tensor *routed(struct ggml_tensor *ids)
{
	return ggml_mul_mat_id(m.ctx, m.up, ggml_reshape_3d(m.ctx, m.x, WIDTH, 1, TOKENS), ids);
}

static size_t size_of(void *type, const struct ggml_tensor *t)
{
	(void)type;
	return ggml_nbytes(t);
}

static void expect_read_alike(struct ggml_tensor *t)
{
	CHECK(reader.name(t) == ggml_get_name(t));
	CHECK_EQ(reader.nbytes(t), ggml_nbytes(t));
	CHECK_EQ(reader.is_quantised(t->type), ggml_is_quantized(t->type));
	CHECK(t->op == GGML_OP_GLU || !strcmp(reader.operation(t), ggml_op_desc(t)));
	CHECK_EQ(reader.usage(t->buffer), ggml_backend_buffer_get_usage(t->buffer));
}

/* The CPU's buffers have no entry to announce a tensor, and its type none for a tensor's size. */
static void forget_symbols(void)
{
	ggml_backend_buffer_type_t cpu = ggml_backend_cpu_buffer_type();
	ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(cpu, MiB);
	struct gb_image image = gb_image_of(ggml_nbytes);
	static void *type[] = { [4] = size_of };

	((void **)buffer)[2] = ((void **)buffer)[1];
	CHECK(gb_structs_find_names(&image));
	CHECK(gb_structs_bind(&reader, &(struct gb_ggml_tables){ .types = { type }, .size = 4 }));
	CHECK(gb_structs_learn_buffer(buffer, cpu, MiB));
	CHECK_EQ(reader.node_count(m.graph), ggml_graph_n_nodes(m.graph));
	for (int i = 0; i < ggml_graph_n_nodes(m.graph); i++) {
		struct ggml_tensor *node = ggml_graph_node(m.graph, i);

		CHECK((void *)reader.nodes(m.graph)[i] == node);
		expect_read_alike(node);
		expect_read_alike(node->src[0]);
	}
}

static void read_graph(struct ggml_tensor *result)
{
	ggml_build_forward_expand(m.graph, result);
	CHECK(ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_cpu_buffer_type()), m.graph));
	reader = adapter;
	if (getenv("NO_SYMBOLS"))
		forget_symbols();
	step = gb_ggml_step(&reader, m.graph);
	gb_step_begin(&step);
	CHECK(gb_step_current() == &step);
}

static const struct gb_use *expect(const struct ggml_tensor *weight, enum gb_reading reading)
{
	const struct gb_use *use = gb_step_use(&step, (CUdeviceptr)weight->data);

	CHECK(use);
	CHECK_EQ(use->reading, reading);
	CHECK_EQ(use->weight.size, ggml_nbytes(weight));
	return use;
}

static void expect_indexed(const struct ggml_tensor *weight, size_t stride)
{
	const struct gb_use *use = expect(weight, GB_READ_BY_IDS);

	CHECK_EQ(use->experts, EXPERTS);
	CHECK_EQ(use->stride, stride);
	CHECK_EQ(use->ids.addr, (CUdeviceptr)m.ids->data);
	CHECK_EQ(use->ids.per_token, USED);
	CHECK_EQ(use->ids.tokens, TOKENS);
	CHECK_EQ(use->ids.stride, EXPERTS);
}

static void layout(void)
{
	static const enum gb_role roles[] = { GB_ROLE_SMALL,  GB_ROLE_MATRIX,  GB_ROLE_MATRIX,
					      GB_ROLE_MATRIX, GB_ROLE_EXPERTS, GB_ROLE_EXPERT_BIAS,
					      GB_ROLE_SMALL };
	ggml_backend_buffer_type_t type = ggml_backend_cpu_buffer_type();
	ggml_backend_buffer_t buffer;
	struct gb_hint hint;

	describe_model();
	gb_ggml_predict(&adapter, m.weights, type, &hint);
	buffer = ggml_backend_alloc_ctx_tensors_from_buft(m.weights, type);
	CHECK_EQ(hint.size, ggml_backend_buffer_get_size(buffer));
	CHECK(gb_ggml_confirm(&adapter, m.weights, type,
			      (uint64_t)ggml_backend_buffer_get_base(buffer), hint.size));
	CHECK_EQ(hint.layout->count, ARRAY_SIZE(roles));
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		CHECK_EQ(hint.layout->tensors[i].role, roles[i]);
	CHECK(hint.layout->tensors[3].router);
}

static void experts(void)
{
	struct ggml_tensor *result, *scales;
	bool starts = false;

	start_graph();
	scales = ggml_repeat_4d(m.ctx, ggml_reshape_3d(m.ctx, m.scale, 1, EXPERTS, 1), 1, EXPERTS,
				TOKENS, 1);
	result = ggml_add_id(m.ctx, routed(m.ids), m.bias, m.ids);
	result = ggml_mul(m.ctx, result, ggml_get_rows(m.ctx, scales, m.ids));
	read_graph(result);

	expect_indexed(m.up, m.up->nb[2]);
	expect_indexed(m.bias, HIDDEN * sizeof(float));
	expect_indexed(m.scale, sizeof(float));
	expect(m.norm, GB_READ_SOMEHOW);
	CHECK_EQ(expect(m.router, GB_READ_WHOLE)->input.range.start, (uint64_t)m.x->data);
	CHECK_EQ(step.use_count, 5);

	CHECK_GE(step.source->extent(&step, (CUdeviceptr)result->data, &starts),
		 ggml_nbytes(result));
	CHECK(starts);
	CHECK_EQ(step.source->extent(&step, (CUdeviceptr)m.up->data, &starts), 0);
}

static void two_tensors_of_ids(void)
{
	start_graph();
	read_graph(ggml_add(m.ctx, routed(m.ids),
			    routed(ggml_new_tensor_2d(m.ctx, GGML_TYPE_I32, USED, TOKENS))));
	expect(m.up, GB_READ_WHOLE);
}

static void batched_products(void)
{
	struct ggml_tensor *batch;

	start_graph();
	batch = ggml_reshape_3d(m.ctx, m.x, WIDTH, 1, TOKENS);
	read_graph(ggml_mul_mat(m.ctx, m.half, ggml_mul_mat(m.ctx, m.dense, batch)));
	expect(m.dense, GB_READ_WHOLE);
	expect(m.half, GB_READ_SOMEHOW);
}

static void written(void)
{
	struct ggml_tensor *product;

	start_graph();
	product = ggml_mul_mat(m.ctx, m.half, m.x);
	read_graph(
		ggml_cpy(m.ctx, product,
			 ggml_view_2d(m.ctx, m.half, WIDTH, TOKENS, m.half->nb[1], m.half->nb[1])));
	expect(m.half, GB_WRITTEN);
}

/* Half of the cells of both sequences. */
static struct ggml_tensor *cells_of(struct ggml_tensor *t)
{
	size_t head = t->nb[1] / HEADS;

	return ggml_permute(m.ctx,
			    ggml_view_4d(m.ctx, t, WIDTH / HEADS, HEADS, CELLS / 2, 2, head,
					 t->nb[1], t->nb[2], 0),
			    0, 2, 1, 3);
}

static void attention(void)
{
	struct ggml_tensor *queries, *mask;

	start_graph();
	queries = ggml_new_tensor_4d(m.ctx, GGML_TYPE_F32, WIDTH / HEADS, TOKENS, HEADS, 2);
	mask = ggml_new_tensor_4d(m.ctx, GGML_TYPE_F16, CELLS / 2, 64, 1, 2);
	read_graph(ggml_flash_attn_ext(m.ctx, queries, cells_of(m.keys), cells_of(m.values), mask,
				       1, 0, 0));
	CHECK_EQ(step.attention_count, 1);
	CHECK_EQ(step.attentions->mask, (CUdeviceptr)mask->data);
	CHECK_EQ(step.attentions->queries.range.start, (uint64_t)queries->data);
	for (int side = 0; side < 2; side++) {
		const struct gb_cells *cells = &step.attentions->cells[side];

		CHECK_EQ(cells->addr, (CUdeviceptr)(side ? m.values : m.keys)->data);
		CHECK_EQ(cells->used, CELLS / 2 * m.keys->nb[1]);
		CHECK_EQ(cells->stride, m.keys->nb[2]);
		CHECK_EQ(cells->sequences, 2);
	}
}

static void bias_of_router(bool sigmoid)
{
	struct ggml_tensor *scores;
	const struct gb_use *use;

	start_graph();
	scores = ggml_mul_mat(m.ctx, m.router, m.x);
	read_graph(ggml_add(m.ctx, sigmoid ? ggml_sigmoid(m.ctx, scores) : scores, m.scale));
	use = expect(m.router, GB_READ_WHOLE);
	CHECK_EQ(use->input.range.start, (uint64_t)m.x->data);
	CHECK_EQ(use->bias.addr, (CUdeviceptr)m.scale->data);
	CHECK_EQ(use->bias.after_sigmoid, sigmoid);
}

static void biased_router(void)
{
	bias_of_router(false);
}

static void sigmoid_router(void)
{
	bias_of_router(true);
}

static void drafting_layer(void)
{
	struct ggml_context *ctx = new_context();
	const struct gb_tensor *tensors;
	struct gb_hint hint;

	CHECK(gb_ggml_bind(&adapter, ggml_nbytes));
	named(ctx, "blk.1.attn_q.weight", GGML_TYPE_Q8_0, WIDTH, WIDTH, 1);
	named(ctx, "blk.2.ffn_up.weight", GGML_TYPE_Q8_0, WIDTH, 4L * WIDTH, 1);
	named(ctx, "blk.2.nextn.enorm.weight", GGML_TYPE_F32, WIDTH, 1, 1);
	gb_ggml_predict(&adapter, ctx, ggml_backend_cpu_buffer_type(), &hint);
	tensors = hint.layout->tensors;
	CHECK(gb_rank_tensor(&tensors[1], 1) < gb_rank_tensor(&tensors[0], 0));
}

/* As recapture.c makes it. */
static void graph_of_one_node(void)
{
	struct gb_ggml_tensor **nodes;
	struct ggml_tensor *node;
	void *ctx, *graph;

	start_graph();
	node = ggml_mul_mat(m.ctx, m.dense, m.x);
	ctx = adapter.init((struct gb_ggml_init){ adapter.graph_size(1, false), NULL, true });
	CHECK(ctx && ggml_get_no_alloc(ctx));
	graph = adapter.new_graph(ctx, 1, false);
	adapter.add_node(graph, node);
	CHECK_EQ(gb_ggml_nodes(&adapter, graph, &nodes), 1);
	CHECK(nodes[0] == (void *)node);
	adapter.free(ctx);
}

static void without_symbols(void)
{
	struct gb_ggml_graph_room room;
	struct ggml_cgraph *alone = (void *)&room;

	start_graph();
	read_graph(ggml_transpose(m.ctx, ggml_mul_mat(m.ctx, m.half, m.x)));
	forget_symbols();
	for (int type = 0; type < GGML_TYPE_COUNT; type++) {
		struct ggml_tensor *t;

		if (!ggml_blck_size(type))
			continue;
		t = ggml_new_tensor_3d(m.ctx, type, WIDTH, 3, 5);
		CHECK_EQ(reader.nbytes(t), ggml_nbytes(t));
		t = ggml_permute(m.ctx, t, 0, 2, 1, 3);
		CHECK_EQ(reader.nbytes(t), ggml_nbytes(t));
	}
	CHECK(reader.first_alone(m.graph, &room));
	CHECK_EQ(ggml_graph_n_nodes(alone), 1);
	CHECK(ggml_graph_node(alone, 0) == ggml_graph_node(m.graph, 0));
}

static const struct test_case cases[] = {
	CASE(without_symbols),	CASE(layout),
	CASE(experts),		CASE(two_tensors_of_ids),
	CASE(batched_products), CASE(written),
	CASE(attention),	CASE(graph_of_one_node),
	CASE(biased_router),	CASE(sigmoid_router),
	CASE(drafting_layer),
};

TEST_MAIN(cases)
