/*
 * The backend has no call for this. But it keeps one CUDA graph for each first node, or one in all,
 * and captures again whenever it is given other nodes than last time. So it is first given that
 * node alone, as the scheduler does for a program that watches its nodes. If a backend is not moved
 * by that, its graph stays right, and slow.
 */
#include "engines/ggml/recapture.h"

#include <pthread.h>

#include "balance/graphs.h"
#include "cuda/captures.h"

/* Each context of an engine has a split or a few on each GPU, and as many on the CPU. */
#define SPLITS 64
/* Older backends give up CUDA graphs for good after four captures in a row. */
#define CALM_STEPS 4

struct split {
	const void *backend, *first;
	unsigned int generation; /* as of its last capture, at the latest */
	unsigned int calm;	 /* steps that are still to pass before the next */
};

static struct split splits[SPLITS];
static size_t splits_seen;
static pthread_mutex_t splits_lock = PTHREAD_MUTEX_INITIALIZER;

/* A split that has not been seen has no graph yet. It takes the place of the oldest. */
static struct split *find(const void *backend, const void *first)
{
	struct split *split = splits;

	for (; split < splits + min_size(splits_seen, SPLITS); split++)
		if (split->backend == backend && split->first == first)
			return split;
	split = &splits[splits_seen++ % SPLITS];
	*split = (struct split){ backend, first, gb_graph_generation, CALM_STEPS };
	return split;
}

/* The lock is only tried, because a fork may have left it held, and the next step will do. */
static bool is_due(const void *backend, const void *first)
{
	struct split *split;
	bool due;

	if (pthread_mutex_trylock(&splits_lock))
		return false;
	split = find(backend, first);
	split->calm -= split->calm > 0;
	due = !split->calm && split->generation != gb_graph_generation;
	if (due)
		*split = (struct split){ backend, first, gb_graph_generation, CALM_STEPS };
	pthread_mutex_unlock(&splits_lock);
	return due;
}

static void note_capture(const void *backend, const void *first, unsigned int generation)
{
	if (pthread_mutex_trylock(&splits_lock))
		return;
	*find(backend, first) = (struct split){ backend, first, generation, CALM_STEPS };
	pthread_mutex_unlock(&splits_lock);
}

/* Other backends have no CUDA graphs, and their nodes may have effects of any kind. */
static bool is_on_gpu(const struct gb_ggml_tensor *node)
{
	return gb_region_find((CUdeviceptr)node->data) ||
	       gb_memory_type((CUdeviceptr)node->data) == CU_MEMORYTYPE_DEVICE;
}

static struct gb_range range_of(const struct gb_ggml *ggml, const struct gb_ggml_tensor *t)
{
	return (struct gb_range){ (uint64_t)t->data, ggml->nbytes(t) };
}

/* The step computes the node again, so it must not work in place. */
static bool can_repeat(const struct gb_ggml *ggml, const struct gb_ggml_tensor *node)
{
	if (gb_ggml_only_views(ggml, node))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(node->src); i++)
		if (node->src[i] &&
		    gb_ranges_overlap(range_of(ggml, node), range_of(ggml, node->src[i])))
			return false;
	return !node->view_src;
}

static void compute_alone(const struct gb_ggml *ggml, gb_compute_fn compute, void *backend,
			  struct gb_ggml_tensor *node, intptr_t more)
{
	void *ctx = ggml->init((struct gb_ggml_init){ ggml->graph_size(1, false), NULL, true });
	void *graph = ctx ? ggml->new_graph(ctx, 1, false) : NULL;

	if (graph) {
		ggml->add_node(graph, node);
		compute(backend, graph, more);
	}
	if (ctx)
		ggml->free(ctx);
}

int gb_ggml_compute(const struct gb_ggml *ggml, gb_compute_fn compute, void *backend, void *graph,
		    intptr_t more)
{
	bool can_build =
		ggml->init && ggml->free && ggml->graph_size && ggml->new_graph && ggml->add_node;
	unsigned int generation = gb_graph_generation;
	struct gb_ggml_tensor **nodes, *first;
	unsigned long epoch;
	int status;

	if (!can_build || gb_ggml_nodes(ggml, graph, &nodes) < 2)
		return compute(backend, graph, more);
	first = nodes[0];
	if (is_due(backend, first) && is_on_gpu(first) && can_repeat(ggml, first))
		compute_alone(ggml, compute, backend, first, more);

	epoch = gb_capture_epoch();
	status = compute(backend, graph, more);
	if (epoch != gb_capture_epoch())
		note_capture(backend, first, generation);
	return status;
}
