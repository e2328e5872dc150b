/* The graph that llama.cpp would build for a step's products. Fusing them is the backend's affair.
 */
#include "step.h"

static struct ggml_tensor *ids_of(struct graph *graph, const struct step *step,
				  const struct product *p)
{
	CUdeviceptr addr = step_choice_at(step, p, offsetof(struct choice, ids));
	struct ggml_tensor *sorted =
		graph_tensor(graph, GGML_TYPE_I32, addr, MOST_IDS, MOST_TOKENS);
	struct ggml_tensor *ids = graph_view(graph, sorted);

	ids->ne[0] = step->shape.batch ? BATCH_IDS : step->shape.ids;
	ids->ne[1] = step->shape.batch ? step_repeats(step) : step->shape.tokens;
	return graph_node(graph, GGML_OP_VIEW, ids, sorted, NULL, NULL);
}

static struct ggml_tensor *result_of(struct graph *graph, const struct step *step,
				     const struct product *p)
{
	return graph_tensor(graph, GGML_TYPE_F32, step->out + p->at * sizeof(u32),
			    (size_t)p->x->ne[1], step_columns(step, p));
}

static void add_scales(struct graph *graph, CUdeviceptr addr, const struct ggml_tensor *ids)
{
	struct ggml_tensor *scales = graph_tensor(graph, GGML_TYPE_F32, addr, EXPERTS, 1), *column;

	scales->buffer = &graph->weights;
	column = graph_node(graph, GGML_OP_RESHAPE, graph_view(graph, scales), scales, NULL, NULL);
	stand_in_set_shape(column, sizeof(float), 1, EXPERTS, 1);
	column = graph_node(graph, GGML_OP_REPEAT,
			    graph_tensor(graph, GGML_TYPE_F32, 0, 1, EXPERTS), column, NULL, NULL);
	graph_node(graph, GGML_OP_GET_ROWS, graph_tensor(graph, GGML_TYPE_F32, 0, 1, 1), column,
		   ids, NULL);
}

/* The matrix of @p, or with @gate its gate. */
static void add_matrix(struct graph *graph, const struct step *step, const struct product *p,
		       bool gate, const struct ggml_tensor *ids)
{
	const struct ggml_tensor *bias = gate ? p->gate_bias : p->x_bias;
	struct ggml_tensor *product =
		graph_node(graph, ids ? GGML_OP_MUL_MAT_ID : GGML_OP_MUL_MAT,
			   result_of(graph, step, p), gate ? p->gate : p->x, NULL, ids);

	if (bias)
		graph_node(graph, GGML_OP_ADD_ID, result_of(graph, step, p), product, bias, ids);
	if (ids && step->shape.scales)
		add_scales(graph, step_choice_at(step, p, offsetof(struct choice, scales[gate])),
			   ids);
}

static void add_router(struct graph *graph, const struct step *step, const struct product *p)
{
	CUdeviceptr input = step_choice_at(step, p, offsetof(struct choice, input));
	int tokens = step->shape.foretold ? MOST_TOKENS : 2;

	graph_node(graph, GGML_OP_MUL_MAT, graph_tensor(graph, GGML_TYPE_F32, 0, EXPERTS, tokens),
		   p->router, graph_tensor(graph, GGML_TYPE_F32, input, EXPERTS, tokens), NULL);
}

struct graph *step_graph(const struct step *step, size_t first, size_t end)
{
	struct ggml_tensor *ids[LAYERS] = { 0 };
	struct graph *graph = graph_new();

	if (step->shape.announced)
		graph_node(graph, GGML_OP_REPEAT, graph_tensor(graph, GGML_TYPE_F32, 0, 1, 512),
			   NULL, NULL, NULL);
	for (const struct product *p = step->products + first; p < step->products + end; p++) {
		if (p->router)
			add_router(graph, step, p);
		if (p->choice >= 0 && !ids[p->choice])
			ids[p->choice] = ids_of(graph, step, p);
		for (int gate = 0; gate <= !!p->gate; gate++)
			add_matrix(graph, step, p, gate, p->choice < 0 ? NULL : ids[p->choice]);
	}
	return graph;
}
