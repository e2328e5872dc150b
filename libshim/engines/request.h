/* What the command line and the variables of a llama.cpp or ollama process ask for. */
#ifndef GB_REQUEST_H
#define GB_REQUEST_H

#include "cost/needs.h"

enum gb_process {
	GB_PROCESS_OTHER,
	GB_PROCESS_LLAMA,	 /* generates text, and fits the model to the memory that it sees */
	GB_PROCESS_OLLAMA_PROBE, /* since 0.30: asks for the server, which then schedules models */
	GB_PROCESS_OLLAMA_RUNNER, /* before 0.30: loads the layers that the server has chosen */
};

struct gb_engine_request {
	enum gb_process process;
	const char *model;  /* in the arguments or the environment; NULL if it is not named */
	bool downloads;	    /* the model, to a place of its own choosing */
	struct gb_use use;  /* with no context if that is left to llama.cpp */
	bool whole_context; /* all that the model was trained for */
	bool one_gpu;

	size_t gpu_layers; /* or GB_UNSET */
	bool uses_cpu;	   /* some tensors, or the KV cache, are sent there by a flag */
	bool fits_itself;  /* no flag has taken the placement out of its hands */
};

struct gb_engine_request gb_request_of(char *const *argv);

#endif
