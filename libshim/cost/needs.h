/* What llama.cpp would put on a GPU that held a whole model. Pure: no driver and no state. */
#ifndef GB_NEEDS_H
#define GB_NEEDS_H

#include "engines/ggml/dry_run.h"

#define GB_MAX_LAYERS 1024
#define GB_MAX_CONTEXT ((size_t)1 << 28)
/* llama.cpp rounds a context up to this many tokens. */
#define GB_CONTEXT_UNIT 256
#define GB_MICRO_BATCH 512

/* Sizes are in bytes. The layout is its only pointer, so that plan can get it through a file. */
struct gb_needs {
	char architecture[64], kv_type[16]; /* printable ASCII; empty if not known */
	size_t bytes;			    /* of all weights, the CPU's included */
	size_t layers, expert_count, experts_used, queries_per_head, micro_batch, vocabulary;

	struct gb_hint weights; /* as the shim would be told; the owner frees the layout */
	/* Parts of those: routed, other matrices of layers, and what decoding never reads. */
	size_t experts, matrices, unread;
	size_t expert_values, matrix_values; /* how many numbers the first two hold */

	size_t context, streams; /* the tokens that the rest is for, and its separate caches */
	size_t kv, kv_tensors;
	size_t state, windows; /* parts of @kv that do not grow: recurrent, and sliding */
	size_t slots;	       /* the sequences that those are for */
	size_t scratch, fixed_scratch;

	size_t extra; /* for other models, such as a projector or a draft */
	size_t draft; /* the part of that which is read for each drafted token */
};

/* Fills in what follows from the tensors of the weights. False if memory ran out. */
bool gb_needs_lay_out(struct gb_needs *needs, const struct gb_ggml_item *items, size_t count);

/* False if the dry run does not look like a language model's, or memory ran out. */
bool gb_needs_seen(struct gb_needs *needs, const struct gb_dry_run *run);

/* The same model with another context. The two share a layout. */
struct gb_needs gb_needs_at(const struct gb_needs *needs, size_t context);

/* Besides the weights and the KV cache. ggml's own pool grows to about 32 MiB. */
static inline size_t gb_needs_scratch(const struct gb_needs *needs)
{
	return needs->scratch + needs->extra + 32 * MiB;
}

static inline size_t gb_needs_total(const struct gb_needs *needs)
{
	return needs->weights.size + needs->kv + gb_needs_scratch(needs);
}

#endif
