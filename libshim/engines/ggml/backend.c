/*
 * A program that has ggml linked in, as a static llama.cpp and ollama before 0.30 do, makes no call
 * that hooks.c could intercept. But it reaches the CUDA backend through tables of functions. This
 * finds those, and has buffers.c and compute.c replace some of their entries.
 */
#include "engines/ggml/backend.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/loader.h"
#include "base/log.h"
#include "base/shim.h"
#include "budget/budget.h"
#include "engines/ggml/buffers.h"
#include "engines/ggml/build.h"
#include "engines/ggml/compute.h"
#include "engines/ggml/recapture.h"
#include "engines/ggml/structs.h"

/* ollama's buffer types have had these entries in every version of the interface up to this. */
#define LAST_LOADED_VERSION 2
#define LOADED_ENTRIES .allocate = 1, .alignment = 2, .size = 4
/* Of the start of a device or a backend. Both have far fewer. */
#define MAX_ENTRIES 64
/* CUDA's runtime asks each GPU's size while the backend is still registering. */
#define MAX_SEARCHES (4 * GB_MAX_DEVICES)

/* One backend is watched. Set before any of its hooks can be reached. */
static struct gb_ggml ggml;
static struct gb_image program;
static int loaded_compute_entry;

static const int *(*_Atomic real_backend_init)(void);
static _Atomic enum gb_linked_ggml state;

/* The disk counts as free memory only once there is an adapter, and the engine asks first. */
static void offer_disk(void)
{
	if (gb_options.disk[0])
		gb_ggml_start_fast_path();
}

static void watch(bool understood, const struct gb_ggml_tables *tables, gb_entry_fn compute_entry)
{
	gb_ggml_identify_build();
	state = understood ? GB_GGML_WATCHED : GB_GGML_UNKNOWN;
	if (!understood) {
		gb_ggml_build_fails("this program's ggml is not recognised");
		return;
	}
	offer_disk();
	gb_watch_ggml_graphs(&ggml, tables, compute_entry);
	gb_watch_ggml_buffers(&ggml, tables);
	gb_debug("found the CUDA backend of the program's own ggml");
}

static intptr_t miss(void)
{
	return 0;
}

static intptr_t hit(void)
{
	return 1;
}

/*
 * Entries move between releases with no change of version. So ggml's public @function for one is
 * called on a made-up object, and shows which entry it goes through. Or -1.
 */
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

static int entry_of_loaded(void *const *backend, const void *device)
{
	(void)backend;
	(void)device;
	return loaded_compute_entry;
}

/* A backend that is a library links to a ggml with symbols, though the program does not call it. */
static bool ask_library(const void *near, const int *registration, struct gb_ggml_tables *tables)
{
	size_t (*count)(const void *) = gb_lookup_near(near, "ggml_backend_reg_dev_count");
	void **(*device)(const void *, size_t) = gb_lookup_near(near, "ggml_backend_reg_dev_get");
	void **(*type)(int) = gb_lookup_near(near, "ggml_backend_cuda_buffer_type");

	*tables = (struct gb_ggml_tables){ .loaded = true, LOADED_ENTRIES };
	if (*registration > LAST_LOADED_VERSION || !count || !device || !type ||
	    !gb_ggml_bind(&ggml, near) || !ggml.usage)
		return false;
	tables->start = entry_used_by(gb_lookup_near(near, "ggml_backend_dev_init"));
	loaded_compute_entry =
		entry_used_by(gb_lookup_near(near, "ggml_backend_graph_compute_async"));
	tables->count = min_size(count(registration), GB_MAX_DEVICES);
	for (size_t i = 0; i < tables->count; i++) {
		tables->devices[i] = device(registration, i);
		tables->types[i] = type((int)i);
		if (!tables->types[i] || !tables->types[i][tables->size])
			return false;
	}
	return tables->start >= 0 && loaded_compute_entry >= 0;
}

static const int *backend_init(void)
{
	static atomic_bool asked;
	const int *registration = real_backend_init();
	struct gb_ggml_tables tables;
	bool understood;

	if (!registration || !gb_hooks_active() || state == GB_GGML_WATCHED ||
	    atomic_exchange(&asked, true))
		return registration;
	understood = ask_library((const void *)real_backend_init, registration, &tables);
	if (!understood || tables.count)
		watch(understood, &tables, entry_of_loaded);
	return registration;
}

void *gb_dlsym_ggml(void *handle, const char *symbol)
{
	bool linked_in = !gb_lookup_near(__builtin_return_address(0), "ggml_get_name");
	bool cuda = linked_in && gb_lookup(handle, "ggml_backend_cuda_reg");
	/* Last, so that dlerror() is about the program's own look-up. */
	typeof(backend_init) *found = gb_real_dlsym()(handle, symbol), *before = NULL;

	if (cuda && found &&
	    (atomic_compare_exchange_strong(&real_backend_init, &before, found) || before == found))
		return backend_init;
	return found;
}

static int entry_of_static(void *const *backend, const void *device)
{
	return gb_ggml_compute_entry(&program, backend, device);
}

/* At a fixed address the search may read much from the disk, which is worth it only for llama.cpp.
 */
static bool has_ggml(void)
{
	return (program.base || starts_with(program_invocation_short_name, "llama")) &&
	       gb_structs_find_names(&program);
}

static void search_program(void)
{
	static bool begun;
	static int searches;
	struct gb_ggml_tables tables;
	void *registration;

	if (!begun) {
		begun = true;
		program = gb_image_of(NULL);
		if (has_ggml())
			state = GB_GGML_AWAITED;
	}
	if (state != GB_GGML_AWAITED)
		return;
	registration = gb_ggml_find_registration(&program);
	if (registration)
		watch(gb_ggml_read_tables(&program, registration, &tables) &&
			      gb_structs_bind(&ggml, &tables),
		      &tables, entry_of_static);
	else if (++searches == MAX_SEARCHES)
		state = GB_GGML_UNKNOWN;
}

void gb_look_for_ggml(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static unsigned long long generation;

	if (pthread_mutex_trylock(&lock))
		return;
	if (gb_options.disk[0] && generation != gb_loader_generation()) {
		generation = gb_loader_generation();
		if (gb_lookup_next(NULL, "ggml_get_first_tensor"))
			offer_disk();
	}
	if (!real_backend_init)
		search_program();
	pthread_mutex_unlock(&lock);
}

enum gb_linked_ggml gb_linked_ggml(void)
{
	return state;
}
