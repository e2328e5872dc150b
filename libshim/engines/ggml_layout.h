/* Learns from ggml what a buffer will hold, before the buffer is allocated. */
#ifndef GB_GGML_LAYOUT_H
#define GB_GGML_LAYOUT_H

#include "core/layout.h"
#include "engines/ggml.h"

/*
 * Predicts the buffer that ggml will allocate for the tensors of @ctx, and fills in @hint. The
 * layout stays NULL if this ggml's structs are not the ones that the adapter knows.
 */
void gb_ggml_predict(const struct gb_ggml *ggml, const void *ctx, void *buft, struct gb_hint *hint);

/* Whether the tensors ended up at @base as gb_ggml_predict() said they would. */
bool gb_ggml_confirm(const struct gb_ggml *ggml, const void *ctx, void *buft, uint64_t base,
		     size_t size);

#endif
