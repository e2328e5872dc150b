/* How ggml stores the elements of a tensor. */
#ifndef GB_TYPES_H
#define GB_TYPES_H

#include "base/util.h"

struct gb_type {
	const char *name;
	unsigned int elements, bytes; /* in a block */
};

/* By its number in a GGUF file, or by its name in any case. NULL if it is not known. */
const struct gb_type *gb_type_numbered(uint64_t number);
const struct gb_type *gb_type_named(const char *name);

static inline size_t gb_type_bytes(const struct gb_type *type, size_t elements)
{
	return round_up(elements, type->elements) / type->elements * type->bytes;
}

#endif
