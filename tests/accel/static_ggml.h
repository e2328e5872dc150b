/*
 * A stand-in for the ggml of a static llama.cpp. It has no function that the shim could find, but
 * its tables, buffers and graphs have the shapes of the real ones.
 */
#ifndef STATIC_GGML_H
#define STATIC_GGML_H

#include "ggml_base.h"

/* @oddity is how it differs from today's release. static_ggml.c lists those; any other is none. */
void static_ggml_register(const char *oddity);

/* As --fit: starts a backend, and asks the sizes of a model's tensors. */
void static_ggml_run_dry(void);

/* For the other stand-in's functions. These pass each call on. The caller frees the backend. */
const struct ggml_buffer_type *static_ggml_buffer_type(void);
struct ggml_backend *static_ggml_backend(void);

#endif
