/*
 * The program computes through a table in each backend, which it makes through a table in the
 * device. So it is each split of a step that is seen here, and is taken for a step.
 */
#include "engines/ggml/compute.h"

#include <stdatomic.h>

#include "accel/accel.h"
#include "budget/accounts.h"
#include "engines/ggml/build.h"
#include "engines/ggml/one_graph.h"
#include "engines/ggml/steps.h"
#include "engines/ggml/uses.h"

/*
 * ollama's backends end with six entries after the one that computes. The fourth captures a graph
 * and throws it away, to size the pool of scratch.
 */
#define OLLAMA_LATER_ENTRIES 6
#define OLLAMA_REHEARSAL 4

/* One library is watched. Set before any of the hooks below can be reached. */
static struct {
	const struct gb_ggml *ggml;
	gb_entry_fn compute_entry;
	void **(*start)(void *device, const char *params);
	bool may_rehearse;
} real;
static _Atomic gb_compute_fn real_compute, real_rehearse;

static int compute_step(void *backend, void *graph, intptr_t more)
{
	return gb_ggml_run_step(real.ggml, real_compute, backend, graph, more);
}

static int compute(void *backend, void *graph, intptr_t more)
{
	return gb_ggml_compute(real.ggml, compute_step, backend, graph, more);
}

static int rehearse(void *backend, void *graph, intptr_t more)
{
	struct gb_step step = gb_ggml_step(real.ggml, graph);
	int status;

	if (!gb_has_spilled())
		return real_rehearse(backend, graph, more);
	gb_ggml_ask_for_one_graph();
	step.rehearsal = true;
	gb_step_begin(&step);
	status = real_rehearse(backend, graph, more);
	gb_step_end(&step);
	gb_accel_rest();
	return status;
}

/* A backend's table is followed by its device. */
static int entries_after(void *const *entry, const void *device)
{
	int count = 0;

	while (count <= OLLAMA_LATER_ENTRIES && entry[1 + count] != device)
		count++;
	return count;
}

static void **start(void *device, const char *params)
{
	void **backend = real.start(device, params), **entry;
	int index = backend ? real.compute_entry(backend, device) : 0;

	if (index < 0)
		gb_ggml_build_fails("the backend of this ggml is not recognised");
	if (!backend || index < 0)
		return backend;
	entry = &backend[index];
	real_compute = *entry;
	*entry = compute;
	if (real.may_rehearse && entries_after(entry, device) == OLLAMA_LATER_ENTRIES &&
	    entry[OLLAMA_REHEARSAL]) {
		real_rehearse = entry[OLLAMA_REHEARSAL];
		entry[OLLAMA_REHEARSAL] = rehearse;
	}
	return backend;
}

void gb_watch_ggml_graphs(const struct gb_ggml *ggml, const struct gb_ggml_tables *tables,
			  gb_entry_fn compute_entry)
{
	real.ggml = ggml;
	real.compute_entry = compute_entry;
	real.may_rehearse = tables->loaded;
	real.start = tables->devices[0][tables->start];
	for (size_t i = 0; i < tables->count; i++)
		tables->devices[i][tables->start] = start;
}
