#include "engines/ggml/graph.h"

#include "balance/usage.h"

/* A view is sparse if it reads less than this fraction of the bytes that it spans. */
#define SPARSE_SHARE 4
/* Compute buffers: one for each GPU and model. Any more stay hot. */
#define MAX_SCRATCH 16
#define PIECES 1024
/* A step of up to so many tokens is taken for decoding, of several sequences or with a draft. */
#define DECODED_TOKENS 8

/* What a step uses of one compute buffer. It has thousands of tensors, in a few places. */
struct marks {
	struct gb_range range;
	unsigned int shift; /* a piece has 2 to the power of so many bytes */
	bool used[PIECES + 1];
};

/*
 * The last dimension counts sequences. Without flash attention V is transposed: each of its rows
 * has a short part in use, and there are many rows in a granule.
 */
static void note_view(const struct gb_ggml *ggml, const struct gb_ggml_tensor *view)
{
	size_t sequences = (size_t)view->ne[3];
	size_t span = sub_floor(ggml->nbytes(view), (sequences - 1) * view->nb[3]);
	size_t read = view->nb[0] * (size_t)(view->ne[0] * view->ne[1] * view->ne[2]);
	uint64_t start = (uint64_t)view->view_src->data + view->view_offs;

	for (size_t i = 0; i < sequences; i++)
		gb_step_uses((struct gb_range){ start + i * view->nb[3], span },
			     read < span / SPARSE_SHARE);
}

/* A view needs none, as what it views is the source of some node. */
static void mark(struct marks *marks, const struct gb_ggml_tensor *tensor)
{
	size_t offset = (uint64_t)tensor->data - marks->range.start, last;

	if (offset >= marks->range.size || tensor->view_src)
		return;
	last = offset + min_size(sub_floor((size_t)tensor->ne[3] * tensor->nb[3], 1),
				 marks->range.size - offset - 1);
	for (size_t i = offset >> marks->shift; i <= last >> marks->shift; i++)
		marks->used[i] = true;
}

/* Sources too, because the graph's inputs are not among its nodes. */
static void note_scratch(struct gb_range range, struct gb_ggml_tensor *const *nodes, int count)
{
	struct marks marks = { .range = range };

	while (range.size > (size_t)PIECES << marks.shift)
		marks.shift++;
	for (int i = 0; i < count; i++) {
		mark(&marks, nodes[i]);
		for (size_t s = 0; s < ARRAY_SIZE(nodes[i]->src); s++)
			if (nodes[i]->src[s])
				mark(&marks, nodes[i]->src[s]);
	}
	for (size_t first = 0, end; first < PIECES; first = end + 1) {
		for (end = first; marks.used[end]; end++)
			;
		if (end > first)
			gb_step_uses((struct gb_range){ range.start + (first << marks.shift),
							(end - first) << marks.shift },
				     false);
	}
}

/*
 * Attention reads a permuted view of the cells in use. Views of other kinds cover all the cache,
 * to store one row in it or to shift it once.
 */
void gb_ggml_follow(const struct gb_ggml *ggml, void *graph)
{
	struct gb_range scratch[MAX_SCRATCH];
	struct gb_ggml_tensor **nodes;
	int count = gb_ggml_nodes(ggml, graph, &nodes);

	if (!count)
		return;
	for (int i = 0; i < count; i++)
		if (nodes[i]->view_src && gb_ggml_is_kv(nodes[i]->view_src) &&
		    gb_ggml_is_operation(ggml, nodes[i], "PERMUTE"))
			note_view(ggml, nodes[i]);
	for (size_t i = gb_followed_scratch(scratch, MAX_SCRATCH); i--;)
		note_scratch(scratch[i], nodes, count);
	gb_step_described();
}

/* A model's first node looks up its tokens' embeddings, and has a column for each. */
bool gb_ggml_is_decoding(const struct gb_ggml *ggml, void *graph)
{
	struct gb_ggml_tensor **nodes;

	return gb_ggml_nodes(ggml, graph, &nodes) && nodes[0]->ne[1] <= DECODED_TOKENS;
}
