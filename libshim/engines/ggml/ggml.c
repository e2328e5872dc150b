#include "engines/ggml/ggml.h"

#include <string.h>

#include "base/loader.h"
#include "base/symtab.h"

void *gb_ggml_find(const void *near, const char *name)
{
	return near ? gb_lookup_near(near, name) : gb_program_symbol(name);
}

bool gb_ggml_bind(struct gb_ggml *ggml, const void *near)
{
	ggml->first_tensor = gb_ggml_find(near, "ggml_get_first_tensor");
	ggml->next_tensor = gb_ggml_find(near, "ggml_get_next_tensor");
	ggml->name = gb_ggml_find(near, "ggml_get_name");
	ggml->nbytes = gb_ggml_find(near, "ggml_nbytes");
	ggml->alignment = gb_ggml_find(near, "ggml_backend_buft_get_alignment");
	ggml->alloc_size = gb_ggml_find(near, "ggml_backend_buft_get_alloc_size");
	ggml->node_count = gb_ggml_find(near, "ggml_graph_n_nodes");
	ggml->nodes = gb_ggml_find(near, "ggml_graph_nodes");
	ggml->operation = gb_ggml_find(near, "ggml_op_desc");
	ggml->usage = gb_ggml_find(near, "ggml_backend_buffer_get_usage");
	ggml->room = gb_ggml_find(near, "ggml_backend_buffer_get_alloc_size");
	ggml->is_quantised = gb_ggml_find(near, "ggml_is_quantized");
	ggml->init = gb_ggml_find(near, "ggml_init");
	ggml->free = gb_ggml_find(near, "ggml_free");
	ggml->graph_size = gb_ggml_find(near, "ggml_graph_overhead_custom");
	ggml->new_graph = gb_ggml_find(near, "ggml_new_graph_custom");
	ggml->add_node = gb_ggml_find(near, "ggml_graph_add_node");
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
	return count > 0 && ggml->name(**nodes) == (**nodes)->name ? count : 0;
}

bool gb_ggml_is_operation(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t,
			  const char *name)
{
	return !strcmp(ggml->operation(t), name);
}
