#include "engines/ggml/dry_run.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/loader.h"
#include "engines/ggml/model_files.h"

/* A model has a few for each device. */
#define MAX_CONTEXTS 256
/* ggml leaves a smaller tensor on the CPU by itself if the GPU has no kernel for it. */
#define LEAST_PLACED (256 * KiB)

/* What is asked of ggml here, besides struct gb_ggml. */
struct questions {
	const char *(*type_name)(void *buft);
	bool (*is_host)(void *buft);
	int (*backend_count)(void *sched);
	void *(*backend)(void *sched, int index);
	void *(*type_of)(void *sched, void *backend);
};

static atomic_bool stopped;

/* Under the lock, which is never held across a question for the loader. */
static struct {
	struct gb_dry_run run;
	bool damaged;
	struct gb_ggml_items allocated; /* before the graph */
	char **files;			/* likewise */
	/* llama.cpp asks again about the same tensors when it prints their sizes. */
	const void *contexts[MAX_CONTEXTS];
	size_t count;
} seen;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool bind(struct gb_ggml *ggml, struct questions *ask, const void *near)
{
	ask->type_name = gb_lookup_near(near, "ggml_backend_buft_name");
	ask->is_host = gb_lookup_near(near, "ggml_backend_buft_is_host");
	ask->backend_count = gb_lookup_near(near, "ggml_backend_sched_get_n_backends");
	ask->backend = gb_lookup_near(near, "ggml_backend_sched_get_backend");
	ask->type_of = gb_lookup_near(near, "ggml_backend_sched_get_buffer_type");
	return gb_ggml_bind(ggml, near) && ggml->usage && ask->type_name && ask->is_host &&
	       ask->backend_count && ask->backend && ask->type_of;
}

static bool is_gpu(const struct questions *ask, void *buft)
{
	return starts_with(ask->type_name(buft), "CUDA") && !ask->is_host(buft);
}

void gb_dry_run_clear(struct gb_dry_run *run)
{
	gb_ggml_items_clear(&run->weights);
	gb_ggml_items_clear(&run->context);
	gb_model_files_free(run->files);
	*run = (struct gb_dry_run){ 0 };
}

static void forget(void)
{
	gb_dry_run_clear(&seen.run);
	seen.damaged = false;
	seen.count = 0;
}

/* Attention gives both its queries and its keys a head in each step of the third dimension. */
static void note_node(struct gb_dry_run *run, const struct gb_ggml_tensor *node, const char *op)
{
	const struct gb_ggml_tensor *first = node->src[0], *second = node->src[1];

	if (!first || !second)
		return;
	if (!strcmp(op, "GET_ROWS") && starts_with(first->name, "token_embd."))
		run->micro_batch = (size_t)second->ne[0];
	else if (!strcmp(op, "MUL_MAT_ID") && node->src[2])
		run->experts_used = (size_t)node->src[2]->ne[0];
	else if (!strcmp(op, "FLASH_ATTN_EXT") && second->ne[2])
		run->queries_per_head = (size_t)(first->ne[2] / second->ne[2]);
	else if (!strcmp(op, "MUL_MAT") && starts_with(first->name, "cache_k") && first->ne[2])
		run->queries_per_head = (size_t)(second->ne[2] / first->ne[2]);
}

/* The graph comes before the tensors, and so starts a dry run. */
void gb_dry_run_graph(const void *near, void *sched, void *graph, const size_t *sizes)
{
	struct gb_dry_run run = { 0 };
	struct gb_ggml_tensor **nodes;
	struct questions ask;
	struct gb_ggml ggml;
	int count;

	if (stopped || !bind(&ggml, &ask, near))
		return;
	count = gb_ggml_nodes(&ggml, graph, &nodes);
	for (int i = 0; i < count; i++)
		note_node(&run, nodes[i], ggml.operation(nodes[i]));
	if (count)
		run.logits = ggml.nbytes(nodes[count - 1]);
	for (int i = 0; i < ask.backend_count(sched); i++) {
		if (is_gpu(&ask, ask.type_of(sched, ask.backend(sched, i)))) {
			run.scratch += sizes[i];
			run.gpus++;
		}
	}
	run.understood = count;

	pthread_mutex_lock(&lock);
	forget();
	seen.run = run;
	pthread_mutex_unlock(&lock);
}

static bool is_new(const void *ctx)
{
	for (size_t i = 0; i < seen.count; i++)
		if (seen.contexts[i] == ctx)
			return false;
	seen.damaged |= seen.count == MAX_CONTEXTS;
	if (seen.count < MAX_CONTEXTS)
		seen.contexts[seen.count++] = ctx;
	return !seen.damaged;
}

static bool note_tensor(const struct gb_ggml *ggml, void *buft, bool gpu,
			const struct gb_ggml_tensor *t)
{
	bool weight = t->buffer && ggml->usage(t->buffer) == GB_GGML_USAGE_WEIGHTS;
	struct gb_dry_run *run = &seen.run;
	size_t size = ggml->nbytes(t);

	if (gpu)
		return gb_ggml_items_add(
			weight ? &run->weights : &run->context, t, size,
			round_up(ggml->alloc_size(buft, t), ggml->alignment(buft)));
	if (weight)
		run->host_weights += size;
	/* Embeddings are always the CPU's. */
	if (size >= LEAST_PLACED &&
	    (starts_with(t->name, "blk.") || starts_with(t->name, "cache_") ||
	     starts_with(t->name, "output.")))
		run->on_cpu = true;
	return true;
}

void gb_dry_run_tensors(const void *near, const void *ctx, void *buft)
{
	struct questions ask;
	struct gb_ggml ggml;
	bool bound;

	if (stopped)
		return;
	bound = bind(&ggml, &ask, near);

	pthread_mutex_lock(&lock);
	seen.damaged |= !bound;
	if (is_new(ctx))
		for (struct gb_ggml_tensor *t = ggml.first_tensor(ctx); t && !seen.damaged;
		     t = ggml.next_tensor(ctx, t))
			seen.damaged =
				ggml.name(t) != t->name ||
				(!t->view_src && !note_tensor(&ggml, buft, is_gpu(&ask, buft), t));
	pthread_mutex_unlock(&lock);
}

/* Older builds give recurrent state real memory even in a dry run, and never ask for its size. */
void gb_dry_run_allocated(const void *near, const void *ctx, void *buft)
{
	struct questions ask;
	struct gb_ggml ggml;

	if (stopped || !bind(&ggml, &ask, near) || !is_gpu(&ask, buft))
		return;
	pthread_mutex_lock(&lock);
	for (struct gb_ggml_tensor *t = ggml.first_tensor(ctx); t; t = ggml.next_tensor(ctx, t))
		if (ggml.name(t) == t->name && !t->view_src && starts_with(t->name, "cache_"))
			gb_ggml_items_add(&seen.allocated, t, ggml.nbytes(t), ggml.nbytes(t));
	pthread_mutex_unlock(&lock);
}

/* A buffer is being made for weights. The files are closed again before the sizes are asked for. */
void gb_dry_run_loads(void)
{
	char **files = stopped ? NULL : gb_model_files();

	if (!files)
		return;
	pthread_mutex_lock(&lock);
	gb_model_files_free(seen.files);
	seen.files = files;
	pthread_mutex_unlock(&lock);
}

static void add_allocated(void)
{
	for (size_t i = 0; i < seen.allocated.count; i++) {
		const struct gb_ggml_item *item = &seen.allocated.at[i];

		seen.damaged |= !gb_ggml_items_add(&seen.run.context, &item->tensor, item->size,
						   item->room);
	}
	gb_ggml_items_clear(&seen.allocated);
}

bool gb_dry_run_take(struct gb_dry_run *run)
{
	bool shown;

	pthread_mutex_lock(&lock);
	shown = seen.count;
	if (shown) {
		add_allocated();
		*run = seen.run;
		run->understood &= !seen.damaged;
		run->files = seen.files;
		seen.files = NULL;
		seen.run = (struct gb_dry_run){ 0 };
		forget();
	}
	pthread_mutex_unlock(&lock);
	return shown;
}

void gb_dry_run_stop(void)
{
	stopped = true;
	pthread_mutex_lock(&lock);
	forget();
	gb_ggml_items_clear(&seen.allocated);
	gb_model_files_free(seen.files);
	seen.files = NULL;
	pthread_mutex_unlock(&lock);
}
