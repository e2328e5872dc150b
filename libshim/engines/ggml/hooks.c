/* The functions of libggml-base that show what a buffer is for, and what a step uses. */
#include <stdlib.h>

#include "alloc/alloc.h"
#include "base/loader.h"
#include "base/log.h"
#include "budget/budget.h"
#include "engines/ggml/build.h"
#include "engines/ggml/dry_run.h"
#include "engines/ggml/layout.h"
#include "engines/ggml/rpc.h"
#include "engines/ggml/steps.h"

GB_EXPORT void *ggml_backend_alloc_ctx_tensors_from_buft(void *ctx, void *buft);
GB_EXPORT size_t ggml_backend_alloc_ctx_tensors_from_buft_size(void *ctx, void *buft);
GB_EXPORT void ggml_backend_sched_reserve_size(void *sched, void *graph, size_t *sizes);
GB_EXPORT void *ggml_backend_buft_alloc_buffer(void *buft, size_t size);
GB_EXPORT void ggml_backend_buffer_set_usage(void *buffer, int usage);
GB_EXPORT int ggml_backend_sched_graph_compute_async(void *sched, void *graph);
GB_EXPORT int ggml_backend_graph_compute_async(void *backend, void *graph, intptr_t more);

/* Not cached: these calls are rare, and a process can hold several copies of ggml. */
#define REAL(name) ((typeof(&(name)))real(__builtin_return_address(0), #name))

static void *real(const void *caller, const char *name)
{
	void *fn = gb_lookup_next(caller, name);

	if (!fn) {
		gb_log(GB_LOG_ERROR, "%s was called, but no loaded library defines it", name);
		abort();
	}
	return fn;
}

void *ggml_backend_alloc_ctx_tensors_from_buft(void *ctx, void *buft)
{
	void *(*alloc)(void *, void *) = REAL(ggml_backend_alloc_ctx_tensors_from_buft);
	struct gb_hint hint, *outer = gb_thread_hint;
	struct gb_ggml ggml;
	void *buffer;

	if (!gb_hooks_active() || !gb_ggml_bind(&ggml, (void *)alloc))
		return alloc(ctx, buft);

	gb_ggml_start_fast_path();
	gb_ggml_predict(&ggml, ctx, buft, &hint);
	gb_thread_hint = &hint;
	buffer = alloc(ctx, buft);
	gb_thread_hint = outer;
	free(hint.layout);

	/* Without an owner a region is never certified, so a wrong guess is never acted on. */
	if (buffer && hint.addr && gb_ggml_confirm(&ggml, ctx, buft, hint.addr, hint.size))
		gb_set_owner(hint.addr, buffer);
	gb_dry_run_allocated((void *)alloc, ctx, buft);
	return buffer;
}

/* Only a dry run calls these two. */
size_t ggml_backend_alloc_ctx_tensors_from_buft_size(void *ctx, void *buft)
{
	size_t (*measure)(void *, void *) = REAL(ggml_backend_alloc_ctx_tensors_from_buft_size);
	size_t size = measure(ctx, buft);

	if (gb_hooks_active())
		gb_dry_run_tensors((void *)measure, ctx, buft);
	return size;
}

void ggml_backend_sched_reserve_size(void *sched, void *graph, size_t *sizes)
{
	void (*measure)(void *, void *, size_t *) = REAL(ggml_backend_sched_reserve_size);

	measure(sched, graph, sizes);
	if (gb_hooks_active())
		gb_dry_run_graph((void *)measure, sched, graph, sizes);
}

/* A buffer that is not for a context's tensors holds activations. */
void *ggml_backend_buft_alloc_buffer(void *buft, size_t size)
{
	void *(*alloc)(void *, size_t) = REAL(ggml_backend_buft_alloc_buffer);
	struct gb_hint scratch = { .size = size, .stepped = true };
	void *buffer;

	if (gb_thread_hint)
		return alloc(buft, size);
	gb_thread_hint = &scratch;
	buffer = alloc(buft, size);
	gb_thread_hint = NULL;
	return buffer;
}

void ggml_backend_buffer_set_usage(void *buffer, int usage)
{
	REAL(ggml_backend_buffer_set_usage)(buffer, usage);
	if (usage != GB_GGML_USAGE_WEIGHTS)
		return;
	gb_dry_run_loads();
	if (gb_hooks_active())
		gb_certify_weights(buffer);
}

/* The two below are called for every token, so each thread keeps its look-ups while they hold. */
struct kept {
	const void *caller;
	unsigned long long generation;
	gb_compute_fn real;
	struct gb_ggml ggml;
	bool bound;
	bool remote; /* its steps come from a client, and pass through no scheduler here */
};

static void look_up(struct kept *kept, const void *caller, const char *name)
{
	unsigned long long generation = gb_loader_generation();

	if (kept->caller == caller && kept->generation == generation)
		return;
	kept->caller = caller;
	kept->generation = generation;
	kept->real = real(caller, name);
	kept->bound = gb_ggml_bind(&kept->ggml, (void *)kept->real);
	kept->remote =
		kept->bound && gb_is_rpc_server() && gb_rpc_bind(&kept->ggml, (void *)kept->real);
}

int ggml_backend_sched_graph_compute_async(void *sched, void *graph)
{
	static _Thread_local struct kept kept;

	look_up(&kept, __builtin_return_address(0), __func__);
	if (!kept.bound)
		return kept.real(sched, graph, 0);
	return gb_ggml_run_step(&kept.ggml, kept.real, sched, graph, 0);
}

static _Thread_local struct kept for_splits;

static int compute_split(void *backend, void *graph, intptr_t more)
{
	return gb_ggml_compute(&for_splits.ggml, for_splits.real, backend, graph, more);
}

int ggml_backend_graph_compute_async(void *backend, void *graph, intptr_t more)
{
	look_up(&for_splits, __builtin_return_address(0), __func__);
	if (!for_splits.remote)
		return compute_split(backend, graph, more);
	gb_rpc_find_weights(&for_splits.ggml, graph);
	return gb_ggml_run_step(&for_splits.ggml, compute_split, backend, graph, more);
}
