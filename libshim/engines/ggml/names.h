/* Finds the names of ggml's operations in a program without symbols, which gives their numbers. */
#ifndef GB_GGML_NAMES_H
#define GB_GGML_NAMES_H

#include "base/image.h"

/* A list of pointers; or, as clang may make it, of 32-bit offsets from its own start. */
struct gb_names {
	uintptr_t addr;
	bool relative;
	size_t count; /* 0 if there is no such list */
};

enum gb_ggml_list {
	GB_GGML_OPERATIONS,
	GB_GGML_UNARY
};

/*
 * Searches the variables of @image, and then @constants. The list is among those if it is relative,
 * or the program is at a fixed address.
 */
struct gb_names gb_find_names(const struct gb_image *image, struct gb_range constants,
			      enum gb_ggml_list list);

/* Empty for a number that is not in the list. */
const char *gb_name_in(struct gb_names names, int number);

#endif
