/*
 * What a llama.cpp or ollama process has been asked for, as far as a dry run cannot show it. Names
 * of files point into the settings.
 */
#ifndef GB_REQUEST_H
#define GB_REQUEST_H

#include "cost/estimate.h"
#include "cost/header.h"
#include "engines/llama_flags.h"

enum gb_process {
	GB_PROCESS_OTHER,
	GB_PROCESS_LLAMA,	 /* generates text, and fits the model to the memory that it sees */
	GB_PROCESS_OLLAMA_PROBE, /* since 0.30: asks for the server, which then schedules models */
	GB_PROCESS_OLLAMA_RUNNER, /* before 0.30: loads the layers that the server has chosen */
};

struct gb_engine_request {
	enum gb_process process;
	bool names_model; /* or else it has none, or has it from a preset */
	struct gb_work work;
	size_t slots;
	bool runs_dry;	  /* --fit is on */
	bool fits_itself; /* and no setting has taken the placement out of its hands */
	bool own_cache;	  /* its expert cache is on */

	/* The dry run comes before those of these, and so cannot show them. NULL if not named. */
	const char *draft, *projector;
	bool downloads_draft;

	/* Only for an estimate from the header. */
	const char *model; /* NULL if it is not named as a file */
	struct gb_use use; /* with a context of 0 for all that the model was trained for */
	size_t gpu_layers; /* or GB_UNSET */
	bool uses_cpu;	   /* some tensors, or the KV cache, are sent there */
	size_t gpus;	   /* the most that it uses */
};

struct gb_engine_request gb_request_of(const struct gb_settings *settings);

#endif
