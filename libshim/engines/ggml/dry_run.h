/*
 * For --fit, llama.cpp builds a model and its context without memory behind them, has ggml size
 * their buffers, and then asks how much memory is free. This notes what that dry run shows.
 */
#ifndef GB_GGML_DRY_RUN_H
#define GB_GGML_DRY_RUN_H

#include "engines/ggml/layout.h"

/* Builds from before --fit lack this function. */
#define GB_SIGN_OF_FIT "ggml_backend_alloc_ctx_tensors_from_buft_size"

struct gb_dry_run {
	/* The tensors that are meant for GPUs. The context's are its KV cache and other state. */
	struct gb_ggml_items weights, context;
	size_t host_weights; /* in bytes */
	bool on_cpu;	     /* a layer's matrix, or part of the context, is meant for no GPU */
	size_t gpus;
	char **files; /* of the model, as gb_model_files() gives them */

	/* From the graph of the largest batch. What it does not show is 0. */
	size_t scratch, logits; /* in bytes */
	size_t micro_batch, experts_used, queries_per_head;

	bool understood; /* all of the above could be read */
};

/* For the hooks, after ggml's own function, which is at @near, has run. No lock is held. */
void gb_dry_run_graph(const void *near, void *sched, void *graph, const size_t *sizes);
void gb_dry_run_tensors(const void *near, const void *ctx, void *buft);
void gb_dry_run_allocated(const void *near, const void *ctx, void *buft);
void gb_dry_run_loads(void);

/* Whether a dry run has shown its tensors. If so, the caller gets it and must clear it. */
bool gb_dry_run_take(struct gb_dry_run *run);
void gb_dry_run_clear(struct gb_dry_run *run);

/* From now on nothing is noted. */
void gb_dry_run_stop(void);

#endif
