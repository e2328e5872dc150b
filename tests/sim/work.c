#include "sim/work.h"

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

/* The most pieces of work that one synchronisation picks out to run early. */
#define MAX_EARLY 16
/* A host function that takes this long is taken to be waiting for the program. */
#define HOST_PATIENCE_NS 300000000L

/* Device work runs under the lock, so ThreadSanitizer would be slow over it and learn nothing. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#define unwatched(edge) AnnotateIgnoreWrites##edge(__FILE__, __LINE__)
#else
#define unwatched(edge) ((void)0)
#endif

struct sim_work_list sim_queue;

/* Where a fault in device work lands. NULL on every other thread. */
static _Thread_local sigjmp_buf *volatile landing;
static struct sigaction program_action;

sim_mark sim_work_add(struct sim_work_list *list, struct sim_work work)
{
	if (list->count == list->capacity) {
		list->capacity = 2 * list->capacity + 16;
		list->items = sim_resize(list->items, list->capacity * sizeof(work));
	}
	list->items[list->count++] = work;
	return list->retired + list->count;
}

sim_mark sim_work_join(struct sim_work_list *list, CUcontext ctx, sim_mark a, sim_mark b)
{
	if (a == b || b <= list->retired)
		return a;
	if (a <= list->retired)
		return b;
	return sim_work_add(list, (struct sim_work){ .ctx = ctx, .after = { a, b } });
}

void sim_work_clear(struct sim_work_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->items[i].data);
	free(list->items);
	*list = (struct sim_work_list){ .retired = list->retired + list->count };
}

sim_mark sim_work_splice(struct sim_work_list *list, const struct sim_work_list *graph,
			 sim_mark start)
{
	sim_mark shift = list->retired + list->count;

	for (size_t i = 0; i < graph->count; i++) {
		struct sim_work work = graph->items[i];

		work.data = sim_duplicate(work.data, work.size);
		for (size_t j = 0; j < ARRAY_SIZE(work.after); j++)
			work.after[j] = work.after[j] ? work.after[j] + shift : start;
		sim_work_add(list, work);
	}
	return shift;
}

static void on_fault(int signal)
{
	if (landing)
		siglongjmp(*landing, 1);
	/* The program's own crash: the instruction is retried, and meets the program's handler. */
	sigaction(signal, &program_action, NULL);
}

void sim_run_host_call(void *call)
{
	const struct sim_host_call *host = call;

	host->fn(host->data);
}

static void *host_thread(void *call)
{
	sim_run_host_call(call);
	return NULL;
}

/* The lock is kept at first, so that the order of work depends on the seed alone. */
static void execute_on_host(struct sim_work *work)
{
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	if (!work->running) {
		if (pthread_create(&work->thread, NULL, host_thread, work->data))
			abort();
		limit.tv_sec += (limit.tv_nsec + HOST_PATIENCE_NS) / 1000000000L;
		limit.tv_nsec = (limit.tv_nsec + HOST_PATIENCE_NS) % 1000000000L;
	}
	work->running = pthread_timedjoin_np(work->thread, NULL, &limit);
	work->done = !work->running;
}

static void execute(struct sim_work *work)
{
	sigjmp_buf here;

	if (work->running || (work->run == sim_run_host_call && !work->ctx->fault)) {
		execute_on_host(work);
		return;
	}
	work->done = true;
	if (!work->run || work->ctx->fault)
		return;
	if (sigsetjmp(here, 1)) {
		work->ctx->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
	} else {
		landing = &here;
		/* A signal ends this by itself. */
		unwatched(Begin);
		work->run(work->data);
		unwatched(End);
	}
	landing = NULL;
}

static struct sim_work *pending(sim_mark mark)
{
	struct sim_work *work;

	if (mark <= sim_queue.retired)
		return NULL;
	work = &sim_queue.items[mark - sim_queue.retired - 1];
	return work->done ? NULL : work;
}

/* Runs @mark with only what it depends on before it. @path has room for the whole queue. */
static void pull(sim_mark mark, struct sim_work **path)
{
	size_t depth = 0;

	path[0] = pending(mark);
	depth += path[0] != NULL;
	while (depth) {
		struct sim_work *work = path[depth - 1];
		size_t first = sim_random(2);
		struct sim_work *before = pending(work->after[first]);

		if (!before)
			before = pending(work->after[!first]);
		if (before) {
			path[depth++] = before;
		} else {
			execute(work);
			depth = work->done ? depth - 1 : 0;
		}
	}
}

static void retire_if_idle(void)
{
	for (size_t i = sim_queue.count; i--;)
		if (!sim_queue.items[i].done)
			return;
	sim_work_clear(&sim_queue);
}

/*
 * Choosing evenly among ready work would keep streams nearly in step, and hide a missing wait.
 * Pulling arbitrary work forward lets one stream run as far ahead of the others as it may. With
 * a seed of 0 no work is left behind, as on a GPU that has room for it all.
 */
bool sim_try_until(sim_mark mark)
{
	struct sigaction action = { .sa_handler = on_fault };
	struct sim_work **path;

	if (!pending(mark)) {
		sim_pools_waited();
		return true;
	}
	path = sim_zalloc(sim_queue.count * sizeof(struct sim_work *));
	sigaction(SIGSEGV, &action, &program_action);
	for (sim_mark at = sim_queue.retired + 1; !sim_settings()->seed && at < mark; at++)
		pull(at, path);
	for (size_t early = sim_random(min_size(sim_queue.count, MAX_EARLY)); early; early--)
		pull(sim_queue.retired + 1 + sim_random(sim_queue.count), path);
	pull(mark, path);
	sigaction(SIGSEGV, &program_action, NULL);
	free(path);
	if (pending(mark))
		return false;
	retire_if_idle();
	sim_pools_waited();
	return true;
}

void sim_run_until(sim_mark mark)
{
	while (!sim_try_until(mark))
		sim_let_others_in();
}

sim_mark sim_context_mark(CUcontext ctx)
{
	size_t count = sim_queue.count;
	sim_mark all = 0;

	for (size_t i = 0; i < count; i++)
		if (sim_queue.items[i].ctx == ctx && !sim_queue.items[i].done)
			all = sim_work_join(&sim_queue, ctx, all, sim_queue.retired + 1 + i);
	return all;
}

void sim_run_context(CUcontext ctx)
{
	sim_run_until(sim_context_mark(ctx));
}
