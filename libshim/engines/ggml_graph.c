#include "engines/ggml_graph.h"

#include <string.h>

#include "core/kv.h"

/* A view is sparse if it reads less than this fraction of the bytes that it spans. */
#define SPARSE_SHARE 4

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
		gb_kv_reads((struct gb_range){ start + i * view->nb[3], span },
			    read < span / SPARSE_SHARE);
}

/*
 * Attention reads a permuted view of the cells in use. Views of other kinds cover all the cache,
 * to store one row in it or to shift it once.
 */
void gb_ggml_follow_kv(const struct gb_ggml *ggml, void *graph)
{
	struct gb_ggml_tensor **nodes;
	int count;

	if (!ggml->node_count || !ggml->nodes || !ggml->operation)
		return;
	count = ggml->node_count(graph);
	nodes = ggml->nodes(graph);
	if (!count || ggml->name(nodes[0]) != nodes[0]->name)
		return;

	for (int i = 0; i < count; i++)
		if (nodes[i]->view_src && gb_ggml_is_kv(nodes[i]->view_src) &&
		    !strcmp(ggml->operation(nodes[i]), "PERMUTE"))
			note_view(ggml, nodes[i]);
	gb_kv_step();
}
