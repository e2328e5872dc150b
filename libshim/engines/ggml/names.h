/* Finds the names of ggml's operations in a program without symbols, which gives their numbers. */
#ifndef GB_GGML_NAMES_H
#define GB_GGML_NAMES_H

#include "base/image.h"

struct gb_names {
	const char *const *of;
	size_t count; /* 0 if there is no such list */
};

enum gb_ggml_list {
	GB_GGML_OPERATIONS,
	GB_GGML_UNARY
};

struct gb_names gb_find_names(const struct gb_image *image, enum gb_ggml_list list);

/* Empty for a number that is not in the list. */
const char *gb_name_in(struct gb_names names, int number);

#endif
