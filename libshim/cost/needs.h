/* What llama.cpp would put on a GPU that held a whole model. Pure: no driver and no state. */
#ifndef GB_NEEDS_H
#define GB_NEEDS_H

#include "cost/gguf.h"
#include "cost/types.h"

#define GB_MAX_SEQUENCES 256
#define GB_MICRO_BATCH 512

/* How the model is used. */
struct gb_use {
	size_t context;	    /* in tokens, of all sequences together; up to GB_MAX_CONTEXT */
	size_t sequences;   /* that decode at once; from 1 to GB_MAX_SEQUENCES */
	size_t micro_batch; /* up to GB_MAX_CONTEXT */
	const struct gb_type *key_type, *value_type;
	size_t extra; /* VRAM for other models, such as a projector */
};

/* llama.cpp's defaults, with the shortest context that it would choose. */
struct gb_use gb_usual_use(void);

struct gb_needs {
	struct gb_hint weights; /* as the shim would be told; the caller frees the layout */
	/* Parts of those: routed, other matrices of layers, and what decoding never reads. */
	size_t experts, matrices, unread;
	size_t kv, kv_tensors;
	size_t scratch;
};

/* False if memory ran out. */
bool gb_needs_of(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs);

/* Brings @needs up to date with another @use. */
void gb_needs_for(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs);

static inline size_t gb_needs_total(const struct gb_needs *needs)
{
	return needs->weights.size + needs->kv + needs->scratch;
}

#endif
