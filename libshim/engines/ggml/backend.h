/* Finds the CUDA backend of a program that has ggml linked in. */
#ifndef GB_GGML_BACKEND_H
#define GB_GGML_BACKEND_H

#include "base/util.h"

/* dlsym on a handle, for the function with which a backend is loaded. */
void *gb_dlsym_ggml(void *handle, const char *symbol);

/*
 * Finds a static ggml, and for --disk a shared one. With no lock held, at each size query:
 * llama.cpp makes one before it loads a model.
 */
void gb_look_for_ggml(void);

enum gb_linked_ggml {
	GB_GGML_NONE,
	GB_GGML_AWAITED, /* the program has one, whose CUDA backend has not been seen to register */
	GB_GGML_WATCHED,
	GB_GGML_UNKNOWN,
};

/* What has been found so far of a ggml that is linked in. */
enum gb_linked_ggml gb_linked_ggml(void);

#endif
