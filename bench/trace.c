#include "trace.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *file;

/* Returns -1 for a node that is no router's product. */
static int routed_layer(const struct ggml_tensor *node)
{
	const char *name = node->op == GGML_OP_MUL_MAT ? node->src[0]->name : "";
	int layer, end = 0;

	if (sscanf(name, "blk.%d.ffn_gate_inp.weight%n", &layer, &end) != 1 || !end)
		return -1;
	return layer;
}

static void write_values(const struct ggml_tensor *tensor, int rows)
{
	size_t size = rows * tensor->nb[1];
	void *values = malloc(size);

	if (!values)
		err(1, "cannot allocate %zu bytes", size);
	if (tensor->type != GGML_TYPE_F32 || !ggml_is_contiguous(tensor))
		errx(1, "%s is not an array of floats", tensor->name);
	ggml_backend_tensor_get(tensor, values, 0, size);
	fwrite(values, 1, size, file);
	free(values);
}

/* ggml first asks whether a node is wanted, and calls again once it has computed one that is. */
static bool observe(struct ggml_tensor *node, bool ask, void *unused)
{
	int32_t header[4] = { routed_layer(node) };

	(void)unused;
	if (ask)
		return header[0] >= 0 && !ggml_is_empty(node);
	header[1] = (int32_t)ggml_nrows(node);
	header[2] = (int32_t)node->ne[0];
	header[3] = (int32_t)node->src[1]->ne[0];
	fwrite(header, sizeof(header), 1, file);
	write_values(node, header[1]);
	write_values(node->src[1], header[1] < TRACE_INPUTS ? header[1] : TRACE_INPUTS);
	return true;
}

void trace_start(struct llama_context_params *params, const char *path)
{
	file = fopen(path, "w");
	if (!file)
		err(1, "cannot write %s", path);
	params->cb_eval = observe;
}

void trace_stop(void)
{
	if (ferror(file) || fclose(file))
		err(1, "cannot write the trace");
}
