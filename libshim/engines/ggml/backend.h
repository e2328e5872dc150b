/* Finds the tensors and the graphs of a program that has ggml linked in. */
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

/*
 * For a ggml that is linked in, as gb_ggml_find() finds it by @near, and before it has started a
 * backend: has its graphs shown to the fast path. False if it lacks something for that.
 */
bool gb_watch_ggml_graphs(const void *near, const void *registration);

/* Before the first weights are allocated, at the latest. No lock is held. */
void gb_ggml_start_fast_path(void);

#endif
