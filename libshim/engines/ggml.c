#include "engines/ggml.h"

#include "base/loader.h"

bool gb_ggml_bind(struct gb_ggml *ggml, const void *addr)
{
	ggml->first_tensor = gb_lookup_near(addr, "ggml_get_first_tensor");
	ggml->next_tensor = gb_lookup_near(addr, "ggml_get_next_tensor");
	ggml->name = gb_lookup_near(addr, "ggml_get_name");
	ggml->nbytes = gb_lookup_near(addr, "ggml_nbytes");
	ggml->alignment = gb_lookup_near(addr, "ggml_backend_buft_get_alignment");
	ggml->alloc_size = gb_lookup_near(addr, "ggml_backend_buft_get_alloc_size");
	ggml->node_count = gb_lookup_near(addr, "ggml_graph_n_nodes");
	ggml->nodes = gb_lookup_near(addr, "ggml_graph_nodes");
	ggml->operation = gb_lookup_near(addr, "ggml_op_desc");
	return ggml->first_tensor && ggml->next_tensor && ggml->name && ggml->nbytes &&
	       ggml->alignment && ggml->alloc_size;
}
