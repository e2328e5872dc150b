#include "interpose/bypass.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "api/start.h"
#include "base/file.h"
#include "base/loader.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "cuda/past_shim.h"

/* The first library that was loaded past the shim and is not known to use CUDA, and how. */
static char suspect[NAME_MAX + 1];
static const char *_Atomic suspect_way;
static atomic_flag suspect_taken = ATOMIC_FLAG_INIT;

void *gb_dlsym_probe(void *handle, const char *symbol)
{
	(void)handle;
	(void)symbol;
	return gb_dlsym_probe;
}

/* A shim that libgreenboost.so has loaded is not meant to see the program's calls. */
static bool is_wanted(void)
{
	return gb_shim_preloaded() && gb_shim_configured();
}

/* A hook that comes before the shim's is harmless if it passes the driver's names on to that. */
static void check_dlsym(void)
{
	gb_dlsym_fn first = (gb_dlsym_fn)gb_lookup(RTLD_DEFAULT, "dlsym");
	void *program = dlopen(NULL, RTLD_LAZY);
	bool reached = first(program, GB_PROBE_SYMBOL) == gb_dlsym_probe;
	Dl_info owner;

	dlerror();
	dlclose(program);
	if (!reached && dladdr(first, &owner) && is_wanted())
		gb_log_limited(1, GB_LOG_ERROR,
			       "%.300s hooks dlsym ahead of GreenBoost, so CUDA's calls are not "
			       "seen and cannot spill; put it later in LD_PRELOAD",
			       owner.dli_fname);
}

static void tell(const char *name, const char *way)
{
	if (is_wanted())
		gb_log_limited(1, GB_LOG_ERROR,
			       "%s is loaded with %s, so any CUDA calls that it makes are not seen "
			       "and cannot spill; load it with a plain dlopen",
			       name, way);
}

/* The user is told before the load where possible, because the program may not outlive it. */
static void check_file(const char *path, const char *way)
{
	const char *name = basename(path);

	if (gb_names_cuda(name, strlen(name), NULL) ||
	    (name != path && gb_scan_file(path, gb_names_cuda, NULL))) {
		tell(name, way);
	} else if (!atomic_flag_test_and_set(&suspect_taken)) {
		snprintf(suspect, sizeof(suspect), "%s", name);
		suspect_way = way;
	}
}

void gb_look_for_bypass(Lmid_t namespace, const char *path, int flags)
{
	if (!path || (flags & RTLD_NOLOAD))
		return;
	if (namespace != LM_ID_BASE) {
		gb_expect_namespace();
		check_file(path, "dlmopen");
	} else if (starts_with(basename(path), GB_DRIVER_FILE)) {
		check_dlsym();
	} else if (flags & RTLD_DEEPBIND) {
		gb_expect_deep_load(path);
		check_file(path, "RTLD_DEEPBIND");
	}
}

/* For a library that the loader had to search for, or that uses CUDA through another. */
__attribute__((destructor)) static void check_at_exit(void)
{
	if (suspect_way && !gb_accounts.vram.peak && !gb_stats.refused &&
	    (gb_libraries_named(GB_DRIVER_FILE) || gb_has_driver_in_namespace()))
		tell(suspect, suspect_way);
}
