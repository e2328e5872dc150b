/* Shows the graphs of a program that has ggml linked in. */
#ifndef GB_GGML_COMPUTE_H
#define GB_GGML_COMPUTE_H

#include "engines/ggml/ggml.h"
#include "engines/ggml/tables.h"

/* The word of a new @backend of @device that computes a graph, or -1. */
typedef int (*gb_entry_fn)(void *const *backend, const void *device);

/* Once, before the program has started a backend. @ggml must last. */
void gb_watch_ggml_graphs(const struct gb_ggml *ggml, const struct gb_ggml_tables *tables,
			  gb_entry_fn compute_entry);

#endif
