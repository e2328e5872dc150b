#include "ggml_base.h"

#include <stdlib.h>

#define ALIGNMENT 128
#define PADDING 512

struct ggml_tensor *ggml_get_first_tensor(struct ggml_context *ctx)
{
	return ctx->count ? ctx->tensors : NULL;
}

struct ggml_tensor *ggml_get_next_tensor(struct ggml_context *ctx, struct ggml_tensor *t)
{
	return t + 1 < ctx->tensors + ctx->count ? t + 1 : NULL;
}

const char *ggml_get_name(const struct ggml_tensor *t)
{
	return t->name;
}

size_t ggml_nbytes(const struct ggml_tensor *t)
{
	size_t bytes = t->nb[0];

	for (int i = 0; i < 4; i++)
		bytes += (size_t)(t->ne[i] - 1) * t->nb[i];
	return bytes;
}

size_t ggml_backend_buft_get_alignment(const struct ggml_buffer_type *buft)
{
	(void)buft;
	return ALIGNMENT;
}

size_t ggml_backend_buft_get_alloc_size(const struct ggml_buffer_type *buft,
					const struct ggml_tensor *t)
{
	(void)buft;
	return ggml_nbytes(t) + PADDING;
}

struct ggml_buffer *ggml_backend_buft_alloc_buffer(const struct ggml_buffer_type *buft, size_t size)
{
	struct ggml_buffer *buffer = calloc(1, sizeof(*buffer));

	(void)buft;
	if (!buffer || cuMemAlloc_v2(&buffer->base, size)) {
		free(buffer);
		return NULL;
	}
	buffer->size = size;
	return buffer;
}

static size_t room_for(const struct ggml_tensor *t)
{
	return round_up(ggml_backend_buft_get_alloc_size(NULL, t), ALIGNMENT);
}

struct ggml_buffer *ggml_backend_alloc_ctx_tensors_from_buft(struct ggml_context *ctx,
							     const struct ggml_buffer_type *buft)
{
	struct ggml_buffer *buffer;
	size_t size = 0;

	for (size_t i = 0; i < ctx->count; i++)
		size += room_for(&ctx->tensors[i]);
	buffer = ggml_backend_buft_alloc_buffer(buft, size);
	if (!buffer)
		return NULL;

	size = 0;
	for (size_t i = 0; i < ctx->count; i++) {
		size_t at = (i + buft->shift) % ctx->count;

		ctx->tensors[at].data = buffer->base + size;
		size += room_for(&ctx->tensors[at]);
	}
	return buffer;
}

void ggml_backend_buffer_set_usage(struct ggml_buffer *buffer, int usage)
{
	buffer->usage = usage;
}

int ggml_graph_n_nodes(const struct ggml_cgraph *graph)
{
	return graph->count;
}

struct ggml_tensor **ggml_graph_nodes(struct ggml_cgraph *graph)
{
	return graph->nodes;
}

const char *ggml_op_desc(const struct ggml_tensor *t)
{
	return t->operation;
}

int ggml_backend_sched_graph_compute_async(void *sched, struct ggml_cgraph *graph)
{
	(void)sched;
	return graph->count;
}

void stand_in_set_shape(struct ggml_tensor *t, size_t unit, size_t ne0, size_t ne1, size_t ne2)
{
	const size_t ne[4] = { ne0, ne1, ne2, 1 };

	for (int i = 0; i < 4; i++) {
		t->ne[i] = (int64_t)ne[i];
		t->nb[i] = i ? t->nb[i - 1] * ne[i - 1] : unit;
	}
}
