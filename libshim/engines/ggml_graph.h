/* Learns from the graph of one step which parts of the KV cache it will read. */
#ifndef GB_GGML_GRAPH_H
#define GB_GGML_GRAPH_H

#include "engines/ggml.h"

/* Before the graph is computed, with no lock held. */
void gb_ggml_follow_kv(const struct gb_ggml *ggml, void *graph);

#endif
