#include "engines/ggml/names.h"

#include <string.h>

/* Far more than ggml has. */
#define MAX_NAMES 512
#define MAX_NAME 48

/* A list starts with the first of these, and has all the others. */
static const char *const wanted_in[][8] = {
	[GB_GGML_OPERATIONS] = { "NONE", "MUL_MAT", "MUL_MAT_ID", "VIEW", "PERMUTE", "GET_ROWS",
				 "FLASH_ATTN_EXT" },
	[GB_GGML_UNARY] = { "ABS", "SIGMOID" },
};

/* What is no list may run into the gap that a sanitizer leaves after each constant. */
__attribute__((no_sanitize("address"))) static uintptr_t item(struct gb_names names, size_t index)
{
	if (names.relative)
		return names.addr + (uintptr_t)(intptr_t)((const int32_t *)names.addr)[index];
	return ((const uintptr_t *)names.addr)[index];
}

static size_t item_size(struct gb_names names)
{
	return names.relative ? sizeof(int32_t) : sizeof(uintptr_t);
}

static bool read_name(const struct gb_image *image, struct gb_names names, size_t index,
		      char name[MAX_NAME])
{
	uintptr_t word;

	return gb_peek(&word, names.addr + index * item_size(names), item_size(names)) &&
	       gb_image_text(image, item(names, index), name, MAX_NAME) && name[0] &&
	       !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

/* The length of the list, or 0 if it is not the one that is wanted. */
static size_t count_names(const struct gb_image *image, struct gb_names names,
			  const char *const *wanted)
{
	size_t found = 0, kinds = 0, count = 0;
	char name[MAX_NAME];

	while (wanted[kinds])
		kinds++;
	for (; count < MAX_NAMES && read_name(image, names, count, name); count++)
		for (size_t i = 0; i < kinds; i++)
			found |= (size_t)(!strcmp(name, wanted[i]) && !i == !count) << i;
	return found + 1 == (size_t)1 << kinds ? count : 0;
}

/* This is asked of millions of words, so the @first item is tried without a system call. */
static bool is_list(const struct gb_image *image, struct gb_names names, uintptr_t first,
		    enum gb_ggml_list list)
{
	char name[sizeof("NONE")];

	return gb_image_text(image, first, name, sizeof(name)) &&
	       !strcmp(name, wanted_in[list][0]) && count_names(image, names, wanted_in[list]);
}

static bool starts_operations(const struct gb_image *image, const uintptr_t *words, uintptr_t addr)
{
	return is_list(image, (struct gb_names){ .addr = addr }, words[0], GB_GGML_OPERATIONS);
}

static bool starts_unary(const struct gb_image *image, const uintptr_t *words, uintptr_t addr)
{
	return is_list(image, (struct gb_names){ .addr = addr }, words[0], GB_GGML_UNARY);
}

static struct gb_names among_constants(const struct gb_image *image, struct gb_range constants,
				       enum gb_ggml_list list)
{
	struct gb_names names = { .relative = image->base != 0 };
	size_t size = item_size(names);

	for (names.addr = round_up(constants.start, size);
	     names.addr + size <= constants.start + constants.size; names.addr += size) {
		uintptr_t first = item(names, 0);

		if (first != names.addr && first - constants.start < constants.size &&
		    is_list(image, names, first, list))
			return names;
	}
	return (struct gb_names){ 0 };
}

struct gb_names gb_find_names(const struct gb_image *image, struct gb_range constants,
			      enum gb_ggml_list list)
{
	gb_match_fn starts = list == GB_GGML_UNARY ? starts_unary : starts_operations;
	struct gb_names names = { .addr = gb_image_search(image, GB_INITIALISED, starts) };

	if (!names.addr)
		names = among_constants(image, constants, list);
	names.count = count_names(image, names, wanted_in[list]);
	return names;
}

const char *gb_name_in(struct gb_names names, int number)
{
	return (size_t)number < names.count ? (const char *)item(names, (size_t)number) : "";
}
