/* Learns from the graph of one step which parts of the KV cache and of scratch it will use. */
#ifndef GB_GGML_GRAPH_H
#define GB_GGML_GRAPH_H

#include "engines/ggml/ggml.h"

/* Before the graph is computed, with no lock held. */
void gb_ggml_follow(const struct gb_ggml *ggml, void *graph);

/* Whether @graph seems to be for a few tokens. */
bool gb_ggml_is_decoding(const struct gb_ggml *ggml, void *graph);

#endif
