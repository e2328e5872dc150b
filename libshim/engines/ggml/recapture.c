/*
 * The backend has no call for this. But it keeps one CUDA graph for each first node, or one in all,
 * and captures again whenever it is given other nodes than last time. So it is first given that
 * node alone, with nothing to compute. If a backend is not moved by that, its graph stays right,
 * and slow.
 */
#include "engines/ggml/recapture.h"

#include <pthread.h>

#include "balance/graphs.h"

/* A context has a split on the GPU for each layer at most, if its experts are on the CPU. */
#define SPLITS 512
/* Older backends give up CUDA graphs for good after four captures in a row. */
#define CALM_STEPS 4

/* One that has been captured. */
struct split {
	const void *backend, *first;
	unsigned int generation; /* as of its last capture, at the latest */
	unsigned int calm;	 /* steps that are still to pass before the next */
};

/* A new one takes the place of the oldest. */
static struct split splits[SPLITS];
static size_t splits_seen;
/* It is only ever tried, because a fork may have left it held. */
static pthread_mutex_t splits_lock = PTHREAD_MUTEX_INITIALIZER;

static struct split *find(const void *backend, const void *first)
{
	for (struct split *split = splits; split < splits + min_size(splits_seen, SPLITS); split++)
		if (split->backend == backend && split->first == first)
			return split;
	return NULL;
}

static bool is_due(const void *backend, const void *first)
{
	unsigned int generation = gb_graph_generation;
	struct split *split;
	bool due;

	if (pthread_mutex_trylock(&splits_lock))
		return false;
	split = find(backend, first);
	if (split && split->calm)
		split->calm--;
	due = split && !split->calm && split->generation != generation;
	if (due)
		*split = (struct split){ backend, first, generation, CALM_STEPS };
	pthread_mutex_unlock(&splits_lock);
	return due;
}

static void note_capture(const void *backend, const void *first, unsigned int generation)
{
	struct split *split;

	if (pthread_mutex_trylock(&splits_lock))
		return;
	split = find(backend, first);
	if (!split)
		split = &splits[splits_seen++ % SPLITS];
	*split = (struct split){ backend, first, generation, CALM_STEPS };
	pthread_mutex_unlock(&splits_lock);
}

static bool can_build(const struct gb_ggml *ggml)
{
	return ggml->init && ggml->free && ggml->graph_size && ggml->new_graph && ggml->add_node;
}

/* The node is this thread's while its graph is being computed. */
static void show_alone(const struct gb_ggml *ggml, gb_compute_fn compute, void *backend,
		       void *whole, intptr_t more)
{
	struct gb_ggml_tensor *node = ggml->nodes(whole)[0];
	struct gb_ggml_graph_room room;
	void *ctx = NULL, *graph = NULL;
	int op = node->op;

	if (can_build(ggml)) {
		ctx = ggml->init((struct gb_ggml_init){ ggml->graph_size(1, false), NULL, true });
		graph = ctx ? ggml->new_graph(ctx, 1, false) : NULL;
		if (graph)
			ggml->add_node(graph, node);
	} else if (ggml->first_alone && ggml->first_alone(whole, &room)) {
		graph = &room;
	}
	if (graph) {
		node->op = 0;
		compute(backend, graph, more);
		node->op = op;
	}
	if (ctx)
		ggml->free(ctx);
}

int gb_ggml_compute(const struct gb_ggml *ggml, gb_compute_fn compute, void *backend, void *graph,
		    intptr_t more)
{
	struct gb_ggml_tensor **nodes, *first;
	int status;

	if (!gb_ggml_nodes(ggml, graph, &nodes))
		return compute(backend, graph, more);
	first = nodes[0];
	if (is_due(backend, first))
		show_alone(ggml, compute, backend, graph, more);

	gb_captured_generation = 0;
	status = compute(backend, graph, more);
	if (gb_captured_generation)
		note_capture(backend, first, gb_captured_generation);
	return status;
}
