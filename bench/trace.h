/* Records what a model's routers read and how they score the experts, for bench/recency.py. */
#ifndef GB_BENCH_TRACE_H
#define GB_BENCH_TRACE_H

#include <llama.h>

/*
 * For each run of a router, the file gets four 32-bit integers: its layer, the tokens, the experts
 * and the model's width. Floats follow: each token's scores, and then the inputs of
 * the first TRACE_INPUTS tokens.
 */
#define TRACE_INPUTS 64

void trace_start(struct llama_context_params *params, const char *path);
void trace_stop(void);

#endif
