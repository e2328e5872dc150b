/* Gathers all that --report auto goes by, in a process of llama.cpp's or ollama's. */
#ifndef GB_CASE_H
#define GB_CASE_H

#include "engines/llama_build.h"
#include "engines/request.h"

enum gb_sizes {
	GB_SIZES_UNKNOWN,
	GB_SIZES_ESTIMATED, /* from the model's header */
	GB_SIZES_SEEN,	    /* in the engine's dry run */
};

/* The layout of its needs is its only pointer. Its owner frees that. */
struct gb_case {
	enum gb_sizes sizes;
	char problem[GB_ERROR_MAX]; /* why a header could not be read; or empty */
	struct gb_premises given;   /* with no speeds yet */
	struct gb_llama_build build;

	bool on_cpu; /* the user has sent part of the model there */
	bool fits_itself;
	bool old_ollama;
	char ram_advice[96]; /* how to get a larger RAM budget */
};

/*
 * Needs a context, and no lock held. @run is NULL if there has been none. False if the shim does
 * not serve this GPU.
 */
bool gb_case_find(struct gb_case *found, const struct gb_settings *settings,
		  const struct gb_engine_request *request, const struct gb_dry_run *run);

/*
 * Fills in the speed of the disk that the model is on. False if its weights could not be read from
 * its files. @run is all zeros if there has been none.
 */
bool gb_case_find_disk(struct gb_case *found, const struct gb_engine_request *request,
		       const struct gb_dry_run *run);

#endif
