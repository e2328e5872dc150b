/* An operation that is not known here reads its sources somehow, and writes only its own result. */
#include "engines/ggml/uses.h"

#include <limits.h>

static const struct gb_ggml_tensor *root_of(const struct gb_ggml_tensor *t)
{
	return t->view_src ? t->view_src : t;
}

static bool is_weight(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t)
{
	t = root_of(t);
	return !t->op && t->data && t->buffer && ggml->usage(t->buffer) == GB_GGML_USAGE_WEIGHTS;
}

static bool only_views(const struct gb_ggml *ggml, const struct gb_ggml_tensor *node)
{
	return !node->op || (node->view_src && (gb_ggml_is_operation(ggml, node, "VIEW") ||
						gb_ggml_is_operation(ggml, node, "RESHAPE") ||
						gb_ggml_is_operation(ggml, node, "PERMUTE") ||
						gb_ggml_is_operation(ggml, node, "TRANSPOSE")));
}

static struct gb_floats floats_of(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t)
{
	if (!t || t->type != GB_GGML_TYPE_F32 || !t->data)
		return (struct gb_floats){ 0 };
	return (struct gb_floats){ { (uint64_t)t->data, ggml->nbytes(t) },
				   (size_t)t->ne[1],
				   t->nb[1] / sizeof(float) };
}

static struct gb_use use_of(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t,
			    enum gb_reading reading)
{
	t = root_of(t);
	return (struct gb_use){
		.weight = { (uint64_t)t->data, ggml->nbytes(t) },
		.reading = reading,
		.row = t->nb[1],
		.shape = { (size_t)t->ne[0], (size_t)t->ne[1], (size_t)t->ne[2] },
	};
}

static bool are_ids(const struct gb_ggml_tensor *t)
{
	return t && t->data && t->nb[0] == sizeof(int32_t) && t->nb[1] % sizeof(int32_t) == 0 &&
	       t->ne[0] > 0 && t->ne[1] > 0 && t->ne[2] * t->ne[3] == 1 &&
	       t->nb[1] >= (size_t)t->ne[0] * sizeof(int32_t) &&
	       t->nb[1] * (size_t)t->ne[1] <= INT_MAX;
}

/* Dimension @dim of @t counts experts. A view that leaves any of the weight out is not indexed. */
static void index_by(struct gb_use *use, const struct gb_ggml_tensor *t, int dim,
		     const struct gb_ggml_tensor *ids)
{
	if (!are_ids(ids) || (uint64_t)t->data != use->weight.start ||
	    (size_t)t->ne[dim] * t->nb[dim] != use->weight.size)
		return;
	use->reading = GB_READ_BY_IDS;
	use->experts = (size_t)t->ne[dim];
	use->stride = t->nb[dim];
	use->ids = (struct gb_ids){ ids, (CUdeviceptr)ids->data, (unsigned int)ids->ne[0],
				    (unsigned int)ids->ne[1],
				    (unsigned int)(ids->nb[1] / sizeof(int32_t)) };
}

/* For a batch of products of floats, one kernel stores the weight's address for cuBLAS. */
static bool is_batched(const struct gb_ggml *ggml, const struct gb_ggml_tensor *node)
{
	return node->ne[2] * node->ne[3] > 1 && !ggml->is_quantised(node->src[0]->type);
}

/* How @node reads its source @i, which is a weight. */
static struct gb_use read_source(const struct gb_ggml *ggml, const struct gb_ggml_tensor *node,
				 size_t i)
{
	const struct gb_ggml_tensor *t = node->src[i];
	struct gb_use use = use_of(ggml, t, GB_READ_SOMEHOW);
	bool routed = i == 0 && gb_ggml_is_operation(ggml, node, "MUL_MAT_ID");

	if (routed ||
	    (i == 0 && gb_ggml_is_operation(ggml, node, "MUL_MAT") && !is_batched(ggml, node))) {
		use.reading = GB_READ_WHOLE;
		use.input = floats_of(ggml, node->src[1]);
	}
	if (routed)
		index_by(&use, t, 2, node->src[2]);
	else if (i == 1 && gb_ggml_is_operation(ggml, node, "ADD_ID"))
		index_by(&use, t, 1, node->src[2]);
	return use;
}

/*
 * A scale for each expert is repeated for each token, and then looked up by the ids. A fused kernel
 * looks it up in the weight itself.
 */
static bool repeats_scales(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t)
{
	return t && t->ne[0] == 1 && t->src[0] && t->src[0]->ne[0] == 1 &&
	       is_weight(ggml, t->src[0]) && gb_ggml_is_operation(ggml, t, "REPEAT");
}

static bool add_scales(struct gb_step *step, const struct gb_ggml_tensor *node)
{
	const struct gb_ggml_tensor *scales = node->src[0]->src[0];
	struct gb_use use = use_of(step->engine, scales, GB_READ_SOMEHOW);

	if (gb_ggml_is_operation(step->engine, node, "GET_ROWS"))
		index_by(&use, scales, 1, node->src[1]);
	return gb_step_add_use(step, &use);
}

/* A router may choose by its scores plus a bias, or by their sigmoids plus one. */
static bool add_bias(struct gb_step *step, const struct gb_ggml_tensor *node)
{
	const struct gb_ggml *ggml = step->engine;
	const struct gb_ggml_tensor *product = node->src[0], *bias = node->src[1];
	struct gb_use use;
	bool after_sigmoid;

	if (!product || !bias || !is_weight(ggml, bias) || bias->type != GB_GGML_TYPE_F32 ||
	    !gb_ggml_is_operation(ggml, node, "ADD"))
		return true;
	after_sigmoid = gb_ggml_is_operation(ggml, product, "SIGMOID");
	if (after_sigmoid)
		product = product->src[0];
	if (!gb_ggml_is_operation(ggml, product, "MUL_MAT") || !is_weight(ggml, product->src[0]))
		return true;
	use = read_source(ggml, product, 0);
	if (ggml->nbytes(bias) == use.shape[1] * sizeof(float))
		use.bias = (struct gb_bias){ (CUdeviceptr)bias->data, after_sigmoid };
	return gb_step_add_use(step, &use);
}

/* A list of cells may name any in the view, so the view is the extent, whatever the launch says. */
static struct gb_cells cells_of(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t)
{
	struct gb_cells cells = { (CUdeviceptr)t->data, 0, t->nb[3], (size_t)t->ne[3] };

	cells.used = sub_floor(ggml->nbytes(t), (cells.sequences - 1) * cells.stride);
	return cells;
}

static bool add_attention(struct gb_step *step, const struct gb_ggml_tensor *node)
{
	const struct gb_ggml *ggml = step->engine;
	struct gb_attention attention = { .queries = floats_of(ggml, node->src[0]) };

	if (!attention.queries.columns || !node->src[1] || !node->src[2] || !node->src[3])
		return true;
	attention.mask = (CUdeviceptr)node->src[3]->data;
	for (int side = 0; side < 2; side++) {
		attention.cells[side] = cells_of(ggml, node->src[1 + side]);
		if (!attention.cells[side].used)
			return true;
	}
	return gb_step_add_attention(step, &attention);
}

static bool add_node(struct gb_step *step, const struct gb_ggml_tensor *node)
{
	const struct gb_ggml *ggml = step->engine;
	struct gb_use use;
	bool added = true;

	if (only_views(ggml, node) || repeats_scales(ggml, node))
		return true;
	if (is_weight(ggml, node)) {
		use = use_of(ggml, node, GB_WRITTEN);
		added &= gb_step_add_use(step, &use);
	}
	for (size_t i = 0; i < ARRAY_SIZE(node->src); i++) {
		if (node->src[i] && is_weight(ggml, node->src[i])) {
			use = read_source(ggml, node, i);
			added &= gb_step_add_use(step, &use);
		}
	}
	if (repeats_scales(ggml, node->src[0]))
		added &= add_scales(step, node);
	if (gb_ggml_is_operation(ggml, node, "FLASH_ATTN_EXT"))
		added &= add_attention(step, node);
	return added && add_bias(step, node);
}

static bool read_graph(struct gb_step *step)
{
	struct gb_ggml_tensor **nodes;
	int count = gb_ggml_nodes(step->engine, step->graph, &nodes);

	for (int i = 0; i < count; i++)
		if (!add_node(step, nodes[i]))
			return false;
	return count;
}

/* The backend may keep more of its own behind a tensor, so it is asked how much room that has. */
static size_t extent_in(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t,
			CUdeviceptr addr, bool *starts)
{
	const struct gb_ggml_tensor *root = root_of(t);

	if (!root->data || !root->buffer || addr < (CUdeviceptr)root->data || is_weight(ggml, root))
		return 0;
	*starts |= addr == (CUdeviceptr)t->data;
	return sub_floor((CUdeviceptr)root->data + ggml->room(root->buffer, root), addr);
}

/* Tensors share scratch in turn, and a fused kernel may write a later node's, so all count. */
static size_t extent(const struct gb_step *step, CUdeviceptr addr, bool *starts)
{
	const struct gb_ggml *ggml = step->engine;
	struct gb_ggml_tensor **nodes;
	int count = gb_ggml_nodes(ggml, step->graph, &nodes);
	size_t most = 0;

	for (int i = 0; i < count; i++) {
		most = max_size(most, extent_in(ggml, nodes[i], addr, starts));
		for (size_t s = 0; s < ARRAY_SIZE(nodes[i]->src); s++)
			if (nodes[i]->src[s])
				most = max_size(most,
						extent_in(ggml, nodes[i]->src[s], addr, starts));
	}
	return most;
}

struct gb_step gb_ggml_step(const struct gb_ggml *ggml, void *graph)
{
	static const struct gb_step_source source = { read_graph, extent };

	return (struct gb_step){ .source = &source, .engine = ggml, .graph = graph };
}
