/* A stand-in for ggml and its CUDA backend: the few functions that the shim hooks or calls. */
#ifndef GGML_BASE_H
#define GGML_BASE_H

#include "common/cuda_extra.h"

#define GGML_USAGE_WEIGHTS 1

#define GGML_TYPE_F32 0
#define GGML_TYPE_F16 1
#define GGML_TYPE_I32 26
#define GGML_TYPE_MXFP4 39

/* In another order than any real ggml's, as only their names are stable. */
#define GGML_OPS(X)   \
	X(NONE)       \
	X(SET_ROWS)   \
	X(PERMUTE)    \
	X(MUL_MAT_ID) \
	X(VIEW) X(ADD_ID) X(MUL_MAT) X(REPEAT) X(RESHAPE) X(GET_ROWS) X(FLASH_ATTN_EXT) X(ADD)
#define GGML_OP_NUMBER(name) GGML_OP_##name,

enum ggml_op {
	GGML_OPS(GGML_OP_NUMBER)
};

struct ggml_tensor {
	int type;
	struct ggml_buffer *buffer;
	int64_t ne[4];
	size_t nb[4];
	enum ggml_op op;
	char params_and_flags[68];
	struct ggml_tensor *src[10];
	struct ggml_tensor *view_src;
	size_t view_offs;
	CUdeviceptr data;
	char name[64];
};

struct ggml_context {
	size_t count;
	size_t shift; /* puts the tensors elsewhere than ggml would */
	struct ggml_tensor tensors[128];
};

struct ggml_cgraph {
	int count;
	struct ggml_tensor *nodes[256];
	/* What computing it does, and returns. If this is NULL, it returns the number of nodes. */
	int (*launch)(void *data);
	void *data;
};

/* The table is ollama's, with two entries more at its start, as in later releases. */
struct ggml_backend {
	void *guid, *earlier[12];
	int (*compute)(struct ggml_backend *backend, struct ggml_cgraph *graph, int batch);
	void *events_and_optimise[3];
	int (*reserve)(struct ggml_backend *backend, struct ggml_cgraph *graph, int batch);
	void *size_and_reset[2];
	struct ggml_device *device;
	int last_count; /* of the nodes that it was last given */
	bool changed;	/* that count has, since whoever captures last cleared this */
};

struct ggml_device {
	void *earlier[5];
	struct ggml_backend *(*init_backend)(struct ggml_device *device, const char *params);
};

struct ggml_buffer {
	void *free_buffer, *get_base;
	int (*init_tensor)(struct ggml_buffer *buffer, struct ggml_tensor *t);
	const void *type;
	CUdeviceptr base;
	size_t size;
	int usage;
};

struct ggml_buffer_type {
	void *get_name;
	struct ggml_buffer *(*alloc_buffer)(const struct ggml_buffer_type *buft, size_t size);
	size_t (*get_alignment)(const struct ggml_buffer_type *buft);
	void *get_max_size;
	size_t (*get_alloc_size)(const struct ggml_buffer_type *buft, const struct ggml_tensor *t);
};

/* The CUDA backend. Its registration starts with the version of its interface. */
GB_EXPORT int *ggml_backend_init(void);
GB_EXPORT int *ggml_backend_cuda_reg(void);
GB_EXPORT struct ggml_buffer_type *ggml_backend_cuda_buffer_type(int device);
GB_EXPORT size_t ggml_backend_reg_dev_count(const int *registration);
GB_EXPORT struct ggml_device *ggml_backend_reg_dev_get(const int *registration, size_t index);
/* The caller frees it. */
GB_EXPORT struct ggml_backend *ggml_backend_dev_init(struct ggml_device *device,
						     const char *params);

GB_EXPORT bool ggml_is_quantized(int type);
GB_EXPORT struct ggml_tensor *ggml_get_first_tensor(struct ggml_context *ctx);
GB_EXPORT struct ggml_tensor *ggml_get_next_tensor(struct ggml_context *ctx, struct ggml_tensor *t);
GB_EXPORT const char *ggml_get_name(const struct ggml_tensor *t);
GB_EXPORT size_t ggml_nbytes(const struct ggml_tensor *t);
GB_EXPORT size_t ggml_backend_buft_get_alignment(const struct ggml_buffer_type *buft);
GB_EXPORT size_t ggml_backend_buft_get_alloc_size(const struct ggml_buffer_type *buft,
						  const struct ggml_tensor *t);

/* NULL if there is no memory. */
GB_EXPORT struct ggml_buffer *ggml_backend_buft_alloc_buffer(const struct ggml_buffer_type *buft,
							     size_t size);
GB_EXPORT struct ggml_buffer *
ggml_backend_alloc_ctx_tensors_from_buft(struct ggml_context *ctx,
					 const struct ggml_buffer_type *buft);
GB_EXPORT void ggml_backend_buffer_set_usage(struct ggml_buffer *buffer, int usage);
GB_EXPORT void *ggml_backend_buffer_get_base(const struct ggml_buffer *buffer);
GB_EXPORT int ggml_backend_buffer_get_usage(const struct ggml_buffer *buffer);
GB_EXPORT size_t ggml_backend_buffer_get_alloc_size(const struct ggml_buffer *buffer,
						    const struct ggml_tensor *t);

struct ggml_init_params {
	size_t mem_size;
	void *mem_buffer;
	bool no_alloc;
};

/* Such a context is room for one graph, and no more. */
GB_EXPORT void *ggml_init(struct ggml_init_params params);
GB_EXPORT void ggml_free(void *ctx);
GB_EXPORT size_t ggml_graph_overhead_custom(size_t size, bool grads);
GB_EXPORT struct ggml_cgraph *ggml_new_graph_custom(void *ctx, size_t size, bool grads);
GB_EXPORT void ggml_graph_add_node(struct ggml_cgraph *graph, struct ggml_tensor *node);

GB_EXPORT int ggml_graph_n_nodes(const struct ggml_cgraph *graph);
GB_EXPORT struct ggml_tensor **ggml_graph_nodes(struct ggml_cgraph *graph);
GB_EXPORT const char *ggml_op_desc(const struct ggml_tensor *t);
GB_EXPORT int ggml_backend_graph_compute_async(struct ggml_backend *backend,
					       struct ggml_cgraph *graph, int batch);
/* The scheduler is its one backend, or NULL. */
GB_EXPORT int ggml_backend_sched_graph_compute_async(void *sched, struct ggml_cgraph *graph);

/* Gives @t the strides of a contiguous tensor. */
GB_EXPORT void stand_in_set_shape(struct ggml_tensor *t, size_t unit, size_t ne0, size_t ne1,
				  size_t ne2);

#endif
