/* What the adapter knows of the program's own libggml-base. */
#ifndef GB_GGML_H
#define GB_GGML_H

#include "base/util.h"

#define GB_GGML_USAGE_WEIGHTS 1
#define GB_GGML_TYPE_F32 0

/* The start of struct ggml_tensor, unchanged since January 2025. */
struct gb_ggml_tensor {
	int type;
	void *buffer;
	int64_t ne[4]; /* elements in each dimension */
	size_t nb[4];  /* strides in bytes */
	int op;	       /* 0 for a tensor that is not computed */
	char before_sources[68];
	struct gb_ggml_tensor *src[10];
	struct gb_ggml_tensor *view_src; /* never itself a view */
	size_t view_offs;
	void *data;
	char name[64];
};

_Static_assert(offsetof(struct gb_ggml_tensor, name) == 256, "ggml_tensor's name is at 256");

/* As struct ggml_init_params. */
struct gb_ggml_init {
	size_t size;
	void *memory;
	bool no_data;
};

/* Far larger than struct ggml_cgraph. */
struct gb_ggml_graph_room {
	uintptr_t words[32];
};

struct gb_ggml {
	void *(*first_tensor)(const void *ctx);
	void *(*next_tensor)(const void *ctx, void *tensor);
	const char *(*name)(const void *tensor);
	size_t (*nbytes)(const void *tensor);
	size_t (*alignment)(void *buft);
	size_t (*alloc_size)(void *buft, const void *tensor);

	/* For graphs. These may be NULL. */
	int (*node_count)(void *graph);
	struct gb_ggml_tensor **(*nodes)(void *graph);
	const char *(*operation)(const void *tensor);
	int (*usage)(void *buffer);
	size_t (*room)(void *buffer, const void *tensor);
	bool (*is_quantised)(int type);

	/* For making one. These may be NULL too. */
	void *(*init)(struct gb_ggml_init params);
	void (*free)(void *ctx);
	size_t (*graph_size)(size_t nodes, bool gradients);
	void *(*new_graph)(void *ctx, size_t nodes, bool gradients);
	void (*add_node)(void *graph, void *node);
	/* In place of those: puts a graph of the first node of @graph in @room, if it can. */
	bool (*first_alone)(void *graph, struct gb_ggml_graph_room *room);
};

/* Finds them in the library that contains @near. False if one that may not be NULL is missing. */
bool gb_ggml_bind(struct gb_ggml *ggml, const void *near);

/* The nodes of @graph, and their number; 0 if this ggml's graphs cannot be read. */
int gb_ggml_nodes(const struct gb_ggml *ggml, void *graph, struct gb_ggml_tensor ***nodes);

/* Operations are told apart by their names, because their numbers change between releases. */
bool gb_ggml_is_operation(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t,
			  const char *name);

static inline bool gb_ggml_is_kv(const struct gb_ggml_tensor *t)
{
	return starts_with(t->name, "cache_k") || starts_with(t->name, "cache_v");
}

#endif
