/*
 * Finds the tables of functions of a CUDA backend that is linked into a program without symbols.
 * Its entries move between releases with no change of version, so the version is not asked. Each
 * is known by its place among the entries that the backend leaves empty.
 */
#ifndef GB_GGML_TABLES_H
#define GB_GGML_TABLES_H

#include "base/image.h"

/* What the shim replaces or calls, for each of the backend's GPUs. */
struct gb_ggml_tables {
	bool loaded; /* they are of a library, as in ollama before 0.30 */
	size_t count;
	void **devices[GB_MAX_DEVICES], **types[GB_MAX_DEVICES];
	int start;		       /* the entry of a device that makes a backend */
	int allocate, alignment, size; /* entries of a buffer type */
};

/* NULL until the backend has registered itself, and if it has no GPU. */
void *gb_ggml_find_registration(const struct gb_image *image);

/* False unless they all look as expected. It calls the backend, but nothing that calls CUDA. */
bool gb_ggml_read_tables(const struct gb_image *image, void *registration,
			 struct gb_ggml_tables *tables);

/* The word of a new @backend of @device that computes a graph, or -1. */
int gb_ggml_compute_entry(const struct gb_image *image, void *const *backend, const void *device);

/* The word of a new @buffer that holds its @type, and so ends its table; or -1. */
int gb_ggml_type_entry(const struct gb_image *image, const void *buffer, const void *type);

#endif
