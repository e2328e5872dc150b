/*
 * Reads a setting as llama.cpp does: a flag beats a variable, which beats its config.ini files.
 * Lists are GB_WORDS, and a @variable may be NULL.
 */
#ifndef GB_LLAMA_FLAGS_H
#define GB_LLAMA_FLAGS_H

#include "base/util.h"

struct gb_settings {
	char *const *argv;
	/* Each name and each value ends with a 0. A later pair beats an earlier one. */
	char *pairs;
	size_t size;
};

/* Values that are found last until they are closed. @argv must last as long. */
struct gb_settings gb_settings_open(char *const *argv);
void gb_settings_close(struct gb_settings *settings);

/* False if @text is NULL. */
bool gb_is_one_of(const char *text, const char *const *words);

/* What follows the last of @flags, or else the variable's value or a file's, or NULL. */
const char *gb_flag_value(const struct gb_settings *settings, const char *variable,
			  const char *const *flags);

/* The number that @text starts with, up to @most; or else @fallback. Then the same of a setting. */
size_t gb_number_or(const char *text, size_t most, size_t fallback);
size_t gb_flag_number(const struct gb_settings *settings, const char *variable,
		      const char *const *flags, size_t most, size_t fallback);

/* For flags that take no value. */
bool gb_flag_is_set(const struct gb_settings *settings, const char *variable,
		    const char *const *flags);

bool gb_fit_is_off(const struct gb_settings *settings);

#endif
