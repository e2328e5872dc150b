#include "graph.h"

#include <stdlib.h>

#include "common/check.h"

struct graph *graph_new(void)
{
	struct graph *graph = calloc(1, sizeof(*graph));

	CHECK(graph);
	graph->weights.usage = GGML_USAGE_WEIGHTS;
	return graph;
}

static struct ggml_tensor *add(struct graph *graph, struct ggml_tensor t)
{
	CHECK(graph->count < ARRAY_SIZE(graph->tensors));
	graph->tensors[graph->count] = t;
	return &graph->tensors[graph->count++];
}

struct ggml_tensor *graph_tensor(struct graph *graph, int type, CUdeviceptr data, size_t ne0,
				 size_t ne1)
{
	struct ggml_tensor *t =
		add(graph, (struct ggml_tensor){ type, &graph->scratch, .data = data });

	stand_in_set_shape(t, sizeof(float), ne0, ne1, 1);
	return t;
}

struct ggml_tensor *graph_view(struct graph *graph, const struct ggml_tensor *t)
{
	struct ggml_tensor *view = add(graph, *t);

	view->view_src = (struct ggml_tensor *)t;
	return view;
}

struct ggml_tensor *graph_node(struct graph *graph, enum ggml_op op, struct ggml_tensor *result,
			       const struct ggml_tensor *a, const struct ggml_tensor *b,
			       const struct ggml_tensor *c)
{
	CHECK((size_t)graph->ggml.count < ARRAY_SIZE(graph->ggml.nodes));
	result->op = op;
	result->src[0] = (struct ggml_tensor *)a;
	result->src[1] = (struct ggml_tensor *)b;
	result->src[2] = (struct ggml_tensor *)c;
	return graph->ggml.nodes[graph->ggml.count++] = result;
}

CUresult graph_compute(struct graph *graph, struct ggml_backend *backend, int (*launch)(void *data),
		       void *data)
{
	int status;

	graph->ggml.launch = launch;
	graph->ggml.data = data;
	status = backend ? ggml_backend_graph_compute_async(backend, &graph->ggml, 1) :
			   ggml_backend_sched_graph_compute_async(NULL, &graph->ggml);
	free(graph);
	return (CUresult)status;
}
