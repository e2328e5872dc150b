/*
 * Shows the graphs of a program that has ggml linked in. It computes them through a table in each
 * backend, which it makes through a table in the device. Entries move between releases with no
 * change of version, so ggml is asked where they are: its public function for each is called on a
 * made-up object, and shows which entry it goes through.
 */
#include <stdatomic.h>

#include "accel/accel.h"
#include "budget/accounts.h"
#include "engines/ggml/backend.h"
#include "engines/ggml/graph.h"
#include "engines/ggml/one_graph.h"
#include "engines/ggml/recapture.h"
#include "engines/ggml/uses.h"

/* Of the start of a device or a backend. Both have far fewer. */
#define MAX_ENTRIES 64
/*
 * ollama's backends end with six entries after the one that computes. The fourth captures a graph
 * and throws it away, to size the pool of scratch.
 */
#define OLLAMA_LATER_ENTRIES 6
#define OLLAMA_REHEARSAL 4

typedef void **(*start_fn)(void *device, const char *params);

/* One library is watched. Set before any of the hooks below can be reached. */
static struct gb_ggml ggml;
static int compute_entry;
static start_fn real_start;
static _Atomic gb_compute_fn real_compute, real_rehearse;

static intptr_t miss(void)
{
	return 0;
}

static intptr_t hit(void)
{
	return 1;
}

/* The entry of its first argument through which @function calls, or -1. */
static int entry_used_by(gb_compute_fn function)
{
	intptr_t (*object[MAX_ENTRIES])(void);

	for (int entry = 0; function && entry < MAX_ENTRIES; entry++) {
		for (int i = 0; i < MAX_ENTRIES; i++)
			object[i] = i == entry ? hit : miss;
		if (function(object, NULL, 0))
			return entry;
	}
	return -1;
}

static int run_step(gb_compute_fn real, void *backend, void *graph, intptr_t more, bool rehearsal)
{
	struct gb_step step = gb_ggml_step(&ggml, graph);
	int status;

	if (!gb_has_spilled())
		return real(backend, graph, more);
	gb_ggml_ask_for_one_graph();
	if (!rehearsal)
		gb_accel_next_step(gb_ggml_is_decoding(&ggml, graph));
	step.rehearsal = rehearsal;
	gb_step_begin(&step);
	status = real(backend, graph, more);
	gb_step_end(&step);
	gb_accel_rest();
	return status;
}

static int compute_step(void *backend, void *graph, intptr_t more)
{
	return run_step(real_compute, backend, graph, more, false);
}

static int compute(void *backend, void *graph, intptr_t more)
{
	return gb_ggml_compute(&ggml, compute_step, backend, graph, more);
}

static int rehearse(void *backend, void *graph, intptr_t more)
{
	return run_step(real_rehearse, backend, graph, more, true);
}

/* A backend's table is followed by its device. */
static int entries_after_compute(void *const *backend, const void *device)
{
	int count = 0;

	while (count <= OLLAMA_LATER_ENTRIES && backend[compute_entry + 1 + count] != device)
		count++;
	return count;
}

static void **start(void *device, const char *params)
{
	void **backend = real_start(device, params);

	if (!backend)
		return NULL;
	real_compute = backend[compute_entry];
	backend[compute_entry] = compute;
	if (entries_after_compute(backend, device) == OLLAMA_LATER_ENTRIES &&
	    backend[compute_entry + OLLAMA_REHEARSAL]) {
		real_rehearse = backend[compute_entry + OLLAMA_REHEARSAL];
		backend[compute_entry + OLLAMA_REHEARSAL] = rehearse;
	}
	return backend;
}

bool gb_watch_ggml_graphs(const void *near, const void *registration)
{
	size_t (*count)(const void *) = gb_ggml_find(near, "ggml_backend_reg_dev_count");
	void **(*device)(const void *, size_t) = gb_ggml_find(near, "ggml_backend_reg_dev_get");
	int start_entry = entry_used_by(gb_ggml_find(near, "ggml_backend_dev_init"));

	if (real_start)
		return true;
	compute_entry = entry_used_by(gb_ggml_find(near, "ggml_backend_graph_compute_async"));
	if (!count || !device || start_entry < 0 || compute_entry < 0 || !gb_ggml_bind(&ggml, near))
		return false;
	for (size_t i = 0; i < count(registration); i++) {
		void **entry = &device(registration, i)[start_entry];

		real_start = *entry;
		*entry = start;
	}
	return true;
}
