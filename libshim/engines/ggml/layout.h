/* Learns from ggml what a buffer will hold, before the buffer is allocated. */
#ifndef GB_GGML_LAYOUT_H
#define GB_GGML_LAYOUT_H

#include "engines/ggml/ggml.h"
#include "policy/layout.h"

/* A tensor that is about to get a place in a buffer. */
struct gb_ggml_item {
	struct gb_ggml_tensor tensor; /* a copy */
	size_t size, room;	      /* without and with its padding */
	size_t file_offset;	      /* only if it is from a file's header */
};

/* All zeros is empty. */
struct gb_ggml_items {
	struct gb_ggml_item *at;
	size_t count, capacity;
};

bool gb_ggml_items_add(struct gb_ggml_items *items, const struct gb_ggml_tensor *tensor,
		       size_t size, size_t room);
void gb_ggml_items_clear(struct gb_ggml_items *items);

/* False, with a notice, if this ggml's tensors are not the struct that the adapter knows. */
bool gb_ggml_is_known(const char *(*name)(const void *), const struct gb_ggml_tensor *tensor);

/* As in struct gb_tensor. */
uint64_t gb_ggml_name_digest(const struct gb_ggml_tensor *tensor);

/* Fills in @hint for a buffer of these, in this order. Its layout may be NULL. */
void gb_ggml_lay_out(const struct gb_ggml_item *items, size_t count, struct gb_hint *hint);

/*
 * Predicts the buffer that ggml will allocate for the tensors of @ctx, and fills in @hint. The
 * layout stays NULL if this ggml's structs are not the ones that the adapter knows.
 */
void gb_ggml_predict(const struct gb_ggml *ggml, const void *ctx, void *buft, struct gb_hint *hint);

/* Whether the tensors ended up at @base as gb_ggml_predict() said they would. */
bool gb_ggml_confirm(const struct gb_ggml *ggml, const void *ctx, void *buft, uint64_t base,
		     size_t size);

#endif
