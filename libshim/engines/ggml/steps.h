/* Shows each of ggml's steps to the fast path and to the ranking. */
#ifndef GB_GGML_STEPS_H
#define GB_GGML_STEPS_H

#include "engines/ggml/recapture.h"

/* In place of @compute, by which @owner, a scheduler or a backend, runs a step. No lock is held. */
int gb_ggml_run_step(const struct gb_ggml *ggml, gb_compute_fn compute, void *owner, void *graph,
		     intptr_t more);

#endif
