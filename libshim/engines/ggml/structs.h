/*
 * Stands in for the functions of a ggml that has no symbols, by reading its structs. Each kind of
 * struct is checked against what the backend does with it before it is believed. What changes with
 * every release, the numbers of operations and the sizes of types, is taken from the program.
 *
 * A process has one such ggml. Where one of these finds it changed, it has the build fail.
 */
#ifndef GB_GGML_STRUCTS_H
#define GB_GGML_STRUCTS_H

#include "engines/ggml/ggml.h"
#include "engines/ggml/tables.h"

/* Whether @image has ggml in it, by the names of its operations. This comes first. */
bool gb_structs_find_names(const struct gb_image *image);

/* Fills in all that buffers and graphs need, before any entry of @tables has been replaced. */
bool gb_structs_bind(struct gb_ggml *ggml, const struct gb_ggml_tables *tables);

/* Learns where buffers keep their usage, from one that is new. Until then none has any. */
bool gb_structs_learn_buffer(const void *buffer, const void *type, size_t size);

#endif
