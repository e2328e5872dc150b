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

static bool read_name(const struct gb_image *image, uintptr_t place, char name[MAX_NAME])
{
	uintptr_t text;

	return gb_peek(&text, place, sizeof(text)) && gb_image_text(image, text, name, MAX_NAME) &&
	       name[0] && !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

/* The length of the list at @addr, or 0 if it is not the one that is wanted. */
static size_t count_names(const struct gb_image *image, uintptr_t addr, const char *const *wanted)
{
	size_t found = 0, kinds = 0, count = 0;
	char name[MAX_NAME];

	while (wanted[kinds])
		kinds++;
	for (; count < MAX_NAMES && read_name(image, addr + count * sizeof(addr), name); count++)
		for (size_t i = 0; i < kinds; i++)
			found |= (size_t)(!strcmp(name, wanted[i]) && !i == !count) << i;
	return found + 1 == (size_t)1 << kinds ? count : 0;
}

/* This is asked of very many words, so the @first is tried without a system call. */
static bool starts_list(const struct gb_image *image, uintptr_t first, uintptr_t addr,
			const char *const *wanted)
{
	char name[sizeof("NONE")];

	return gb_image_text(image, first, name, sizeof(name)) && !strcmp(name, wanted[0]) &&
	       count_names(image, addr, wanted);
}

static bool starts_operations(const struct gb_image *image, const uintptr_t *words, uintptr_t addr)
{
	return starts_list(image, words[0], addr, wanted_in[GB_GGML_OPERATIONS]);
}

static bool starts_unary(const struct gb_image *image, const uintptr_t *words, uintptr_t addr)
{
	return starts_list(image, words[0], addr, wanted_in[GB_GGML_UNARY]);
}

struct gb_names gb_find_names(const struct gb_image *image, enum gb_ggml_list list)
{
	uintptr_t addr = gb_image_search(image, GB_TABLES,
					 list == GB_GGML_UNARY ? starts_unary : starts_operations);

	return (struct gb_names){ (const char *const *)addr,
				  count_names(image, addr, wanted_in[list]) };
}

const char *gb_name_in(struct gb_names names, int number)
{
	return (size_t)number < names.count ? names.of[number] : "";
}
