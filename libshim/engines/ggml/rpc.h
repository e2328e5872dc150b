/*
 * llama.cpp's server for RPC allocates buffers by their size alone, has no scheduler, and is not
 * told which buffers hold weights. But its client's graphs name their tensors.
 */
#ifndef GB_GGML_RPC_H
#define GB_GGML_RPC_H

#include "engines/ggml/ggml.h"

bool gb_is_rpc_server(void);

/* Changes @ggml, of the library at @near, to take for weights what the graphs have shown to be. */
bool gb_rpc_bind(struct gb_ggml *ggml, const void *near);

/* Before @graph is computed, with no lock held. */
void gb_rpc_find_weights(const struct gb_ggml *ggml, void *graph);

#endif
