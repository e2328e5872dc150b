/*
 * Reads the header of a GGUF model, which may be any file at all. Whatever that claims, this takes
 * at most a few MiB of memory, and reads at most 128 MiB.
 */
#ifndef GB_GGUF_H
#define GB_GGUF_H

#include "base/options.h"
#include "cost/needs.h"

/* A figure that a model gives once, or for each layer. */
struct gb_per_layer {
	size_t count;
	uint32_t of[GB_MAX_LAYERS];
};

static inline size_t gb_in_layer(const struct gb_per_layer *figure, size_t layer)
{
	return figure->of[layer < figure->count ? layer : 0];
}

/* What the file does not give is 0. Each figure is small enough for products not to overflow. */
struct gb_gguf {
	char architecture[64]; /* printable ASCII */
	size_t layers, width, trained_context;
	size_t experts, experts_used;
	size_t key_length, value_length;
	size_t window_key_length, window_value_length; /* in layers that have a window */
	size_t shared_layers; /* the last ones, which use the keys and values of others */
	size_t ssm_kernel, ssm_inner, ssm_state, ssm_groups; /* of recurrent layers */
	size_t latent_rank;				     /* if keys and values are one vector */
	size_t window; /* the tokens that a layer with a sliding window keeps */
	struct gb_per_layer heads, kv_heads;
	struct gb_per_layer window_pattern; /* a period, or whether each layer has a window */

	struct gb_ggml_items tensors; /* of all its parts */
	size_t bytes;		      /* their sum */
	size_t missing; /* how many bytes the files lack, as while they are being downloaded */
};

/* @path may be any part of a split model. On failure NULL, and @error starts with a file's name. */
struct gb_gguf *gb_gguf_read(const char *path, char error[GB_ERROR_MAX]);
/* The same from all its parts, under any names. The list ends with NULL, and is not empty. */
struct gb_gguf *gb_gguf_read_parts(const char *const *paths, char error[GB_ERROR_MAX]);
/* That one file, for its tensors. */
struct gb_gguf *gb_gguf_read_part(const char *path, char error[GB_ERROR_MAX]);
void gb_gguf_free(struct gb_gguf *model);

#endif
