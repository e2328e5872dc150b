/* Has ggml's CUDA backend capture its graphs again, once memory has moved under them. */
#ifndef GB_GGML_RECAPTURE_H
#define GB_GGML_RECAPTURE_H

#include "engines/ggml/ggml.h"

/* ollama adds a third parameter, and it does no harm to pass one on that was never given. */
typedef int (*gb_compute_fn)(void *backend, void *graph, intptr_t more);

/* In place of @compute, which is how @backend computes one split of a step. No lock is held. */
int gb_ggml_compute(const struct gb_ggml *ggml, gb_compute_fn compute, void *backend, void *graph,
		    intptr_t more);

#endif
