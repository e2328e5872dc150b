/* Looks into a program that has no symbols. No address that is given here can cause a fault. */
#ifndef GB_IMAGE_H
#define GB_IMAGE_H

#include <link.h>

#include "base/util.h"

/* How many words a search shows at a time. */
#define GB_IMAGE_WINDOW 8

/* A loaded object. It is good for as long as that stays loaded. */
struct gb_image {
	uintptr_t base;
	const ElfW(Phdr) * segments;
	size_t count;
};

/* The object that contains @addr, or with NULL the program. It asks the loader. */
struct gb_image gb_image_of(const void *addr);

bool gb_image_is_code(const struct gb_image *image, uintptr_t addr);

/* Copies the constant string at @addr. False if there is none that fits in @size. */
bool gb_image_text(const struct gb_image *image, uintptr_t addr, char *text, size_t size);

enum gb_sought {
	GB_TABLES,    /* of pointers, which the compiler has made */
	GB_VARIABLES, /* that the program has written */
};

/*
 * Shows @matches each word that may be among what is @sought, with those that follow it, and its
 * address. Returns the first address that it accepts, or 0.
 */
typedef bool (*gb_match_fn)(const struct gb_image *image, const uintptr_t *words, uintptr_t addr);
uintptr_t gb_image_search(const struct gb_image *image, enum gb_sought sought, gb_match_fn matches);

/* Copies any memory of this process. What cannot be read becomes zeros, and gives false. */
bool gb_peek(void *to, uintptr_t from, size_t size);

/* Whether one of the constant strings in the file of a program or a library ends with @text. */
bool gb_file_has_constant(const char *path, const char *text);

#endif
