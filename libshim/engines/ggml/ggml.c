#include "engines/ggml/ggml.h"

#include <string.h>

#include "base/loader.h"

bool gb_ggml_bind(struct gb_ggml *ggml, const void *near)
{
	ggml->first_tensor = gb_lookup_near(near, "ggml_get_first_tensor");
	ggml->next_tensor = gb_lookup_near(near, "ggml_get_next_tensor");
	ggml->name = gb_lookup_near(near, "ggml_get_name");
	ggml->nbytes = gb_lookup_near(near, "ggml_nbytes");
	ggml->alignment = gb_lookup_near(near, "ggml_backend_buft_get_alignment");
	ggml->alloc_size = gb_lookup_near(near, "ggml_backend_buft_get_alloc_size");
	ggml->node_count = gb_lookup_near(near, "ggml_graph_n_nodes");
	ggml->nodes = gb_lookup_near(near, "ggml_graph_nodes");
	ggml->operation = gb_lookup_near(near, "ggml_op_desc");
	ggml->usage = gb_lookup_near(near, "ggml_backend_buffer_get_usage");
	ggml->room = gb_lookup_near(near, "ggml_backend_buffer_get_alloc_size");
	ggml->is_quantised = gb_lookup_near(near, "ggml_is_quantized");
	ggml->init = gb_lookup_near(near, "ggml_init");
	ggml->free = gb_lookup_near(near, "ggml_free");
	ggml->graph_size = gb_lookup_near(near, "ggml_graph_overhead_custom");
	ggml->new_graph = gb_lookup_near(near, "ggml_new_graph_custom");
	ggml->add_node = gb_lookup_near(near, "ggml_graph_add_node");
	return ggml->first_tensor && ggml->next_tensor && ggml->name && ggml->nbytes &&
	       ggml->alignment && ggml->alloc_size;
}

int gb_ggml_nodes(const struct gb_ggml *ggml, void *graph, struct gb_ggml_tensor ***nodes)
{
	int count;

	if (!ggml->node_count || !ggml->nodes || !ggml->operation || !ggml->usage || !ggml->room ||
	    !ggml->is_quantised)
		return 0;
	count = ggml->node_count(graph);
	*nodes = ggml->nodes(graph);
	return count > 0 && *nodes && ggml->name(**nodes) == (**nodes)->name ? count : 0;
}

bool gb_ggml_is_operation(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t,
			  const char *name)
{
	return !strcmp(ggml->operation(t), name);
}
