#include "engines/llama_flags.h"

#include <stdlib.h>

/* llama.cpp takes an underscore in a flag for a hyphen. */
static bool is_word(const char *text, const char *word)
{
	for (; *word; text++, word++)
		if ((*text == '_' ? '-' : *text) != *word)
			return false;
	return !*text;
}

bool gb_is_one_of(const char *text, const char *const *words)
{
	for (; text && *words; words++)
		if (is_word(text, *words))
			return true;
	return false;
}

const char *gb_flag_value(char *const *argv, const char *variable, const char *const *flags)
{
	const char *value = variable ? getenv(variable) : NULL;

	while (*++argv)
		if (argv[1] && gb_is_one_of(*argv, flags))
			value = argv[1];
	return value && *value ? value : NULL;
}

bool gb_flag_is_set(char *const *argv, const char *variable, const char *const *flags)
{
	while (*++argv)
		if (gb_is_one_of(*argv, flags))
			return true;
	return variable && gb_is_one_of(getenv(variable), GB_WORDS("1", "on", "true", "enabled"));
}
