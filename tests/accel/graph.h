/* Builds a graph of the stand-in's, as an engine does for each step. */
#ifndef GRAPH_H
#define GRAPH_H

#include "ggml_base.h"

struct graph {
	struct ggml_cgraph ggml;
	struct ggml_buffer scratch, weights; /* what its own tensors claim to be in */
	size_t count;
	struct ggml_tensor tensors[384];
};

struct graph *graph_new(void);

/* A contiguous tensor of 32-bit elements in scratch, and a view of all of @t. Neither is a node. */
struct ggml_tensor *graph_tensor(struct graph *graph, int type, CUdeviceptr data, size_t ne0,
				 size_t ne1);
struct ggml_tensor *graph_view(struct graph *graph, const struct ggml_tensor *t);

/* Makes @result the next node, and returns it. */
struct ggml_tensor *graph_node(struct graph *graph, enum ggml_op op, struct ggml_tensor *result,
			       const struct ggml_tensor *a, const struct ggml_tensor *b,
			       const struct ggml_tensor *c);

/* Has ggml call @launch, through @backend or else its scheduler. Frees the graph. */
CUresult graph_compute(struct graph *graph, struct ggml_backend *backend, int (*launch)(void *data),
		       void *data);

#endif
