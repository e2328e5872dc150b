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

static size_t get_alignment(const struct ggml_buffer_type *buft)
{
	(void)buft;
	return ALIGNMENT;
}

static size_t get_alloc_size(const struct ggml_buffer_type *buft, const struct ggml_tensor *t)
{
	(void)buft;
	return ggml_nbytes(t) + PADDING;
}

static int init_tensor(struct ggml_buffer *buffer, struct ggml_tensor *t)
{
	return t->data - buffer->base >= buffer->size;
}

static struct ggml_buffer *alloc_buffer(const struct ggml_buffer_type *buft, size_t size)
{
	struct ggml_buffer *buffer = calloc(1, sizeof(*buffer));

	(void)buft;
	if (!buffer || cuMemAlloc_v2(&buffer->base, size)) {
		free(buffer);
		return NULL;
	}
	buffer->size = size;
	buffer->init_tensor = init_tensor;
	return buffer;
}

int *ggml_backend_cuda_reg(void)
{
	static int api_version = 2;

	return &api_version;
}

int *ggml_backend_init(void)
{
	return ggml_backend_cuda_reg();
}

struct ggml_buffer_type *ggml_backend_cuda_buffer_type(int device)
{
	static struct ggml_buffer_type buft = { .alloc_buffer = alloc_buffer,
						.get_alignment = get_alignment,
						.get_alloc_size = get_alloc_size };

	return device ? NULL : &buft;
}

static int compute(struct ggml_backend *backend, struct ggml_cgraph *graph, int batch)
{
	(void)batch;
	if (backend) {
		backend->changed |= backend->last_count != graph->count;
		backend->last_count = graph->count;
	}
	return graph->launch ? graph->launch(graph->data) : graph->count;
}

static struct ggml_backend *init_backend(struct ggml_device *device, const char *params)
{
	struct ggml_backend *backend = malloc(sizeof(*backend));

	(void)params;
	if (backend)
		*backend = (struct ggml_backend){ .compute = compute,
						  .reserve = compute,
						  .device = device };
	return backend;
}

size_t ggml_backend_reg_dev_count(const int *registration)
{
	return registration != NULL;
}

struct ggml_device *ggml_backend_reg_dev_get(const int *registration, size_t index)
{
	static struct ggml_device device = { .init_backend = init_backend };

	return registration && !index ? &device : NULL;
}

struct ggml_backend *ggml_backend_dev_init(struct ggml_device *device, const char *params)
{
	return device->init_backend(device, params);
}

bool ggml_is_quantized(int type)
{
	return type == GGML_TYPE_MXFP4;
}

size_t ggml_backend_buft_get_alignment(const struct ggml_buffer_type *buft)
{
	return buft->get_alignment(buft);
}

size_t ggml_backend_buft_get_alloc_size(const struct ggml_buffer_type *buft,
					const struct ggml_tensor *t)
{
	return buft->get_alloc_size(buft, t);
}

struct ggml_buffer *ggml_backend_buft_alloc_buffer(const struct ggml_buffer_type *buft, size_t size)
{
	return buft->alloc_buffer(buft, size);
}

static size_t room_for(const struct ggml_buffer_type *buft, const struct ggml_tensor *t)
{
	return round_up(ggml_backend_buft_get_alloc_size(buft, t), ALIGNMENT);
}

struct ggml_buffer *ggml_backend_alloc_ctx_tensors_from_buft(struct ggml_context *ctx,
							     const struct ggml_buffer_type *buft)
{
	struct ggml_buffer *buffer;
	size_t size = 0;

	for (size_t i = 0; i < ctx->count; i++)
		size += room_for(buft, &ctx->tensors[i]);
	buffer = ggml_backend_buft_alloc_buffer(buft, size);
	if (!buffer)
		return NULL;

	size = 0;
	for (size_t i = 0; i < ctx->count; i++) {
		struct ggml_tensor *t = &ctx->tensors[(i + ctx->shift) % ctx->count];
		size_t room = room_for(buft, t);

		t->buffer = buffer;
		t->data = buffer->base + size;
		size += room;
		if (buffer->init_tensor(buffer, t))
			abort();
	}
	return buffer;
}

void ggml_backend_buffer_set_usage(struct ggml_buffer *buffer, int usage)
{
	buffer->usage = usage;
}

void *ggml_backend_buffer_get_base(const struct ggml_buffer *buffer)
{
	return (void *)buffer->base;
}

int ggml_backend_buffer_get_usage(const struct ggml_buffer *buffer)
{
	return buffer->usage;
}

size_t ggml_backend_buffer_get_alloc_size(const struct ggml_buffer *buffer,
					  const struct ggml_tensor *t)
{
	(void)buffer;
	return ggml_nbytes(t);
}

void *ggml_init(struct ggml_init_params params)
{
	return calloc(1, params.mem_size);
}

void ggml_free(void *ctx)
{
	free(ctx);
}

size_t ggml_graph_overhead_custom(size_t size, bool grads)
{
	(void)size;
	(void)grads;
	return sizeof(struct ggml_cgraph);
}

struct ggml_cgraph *ggml_new_graph_custom(void *ctx, size_t size, bool grads)
{
	(void)size;
	(void)grads;
	return ctx;
}

void ggml_graph_add_node(struct ggml_cgraph *graph, struct ggml_tensor *node)
{
	graph->nodes[graph->count++] = node;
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
#define NAME(name) #name,
	static const char *const names[] = { GGML_OPS(NAME) };

	return names[t->op];
}

int ggml_backend_graph_compute_async(struct ggml_backend *backend, struct ggml_cgraph *graph,
				     int batch)
{
	return backend->compute(backend, graph, batch);
}

int ggml_backend_sched_graph_compute_async(void *sched, struct ggml_cgraph *graph)
{
	return sched ? ggml_backend_graph_compute_async(sched, graph, 0) : compute(NULL, graph, 0);
}

void stand_in_set_shape(struct ggml_tensor *t, size_t unit, size_t ne0, size_t ne1, size_t ne2)
{
	const size_t ne[4] = { ne0, ne1, ne2, 1 };

	for (int i = 0; i < 4; i++) {
		t->ne[i] = (int64_t)ne[i];
		t->nb[i] = i ? t->nb[i - 1] * ne[i - 1] : unit;
	}
}
