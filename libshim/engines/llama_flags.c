#include "engines/llama_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define SYSTEM_FILE "/etc/llama.cpp/config.ini"
#define BLANKS " \t\r\n"

/* Without blanks at either end. It ends at the first of @stops, which is overwritten. */
static char *cut_out(char *text, const char *stops)
{
	size_t length;

	text += strspn(text, BLANKS);
	for (length = strcspn(text, stops); length && strchr(BLANKS, text[length - 1]);)
		length--;
	text[length] = '\0';
	return text;
}

static void copy_line(char *line, const char *section, bool *inside, FILE *pairs)
{
	char *text = cut_out(line, ";#"), *equals = strchr(text, '=');

	if (*text == '[')
		*inside = !strcmp(cut_out(text + 1, "]"), section);
	else if (*inside && equals)
		fprintf(pairs, "%s%c%s%c", cut_out(text, "="), '\0', cut_out(equals + 1, ""), '\0');
}

/* Lines before any heading are in the section "default". A carriage return ends a line too. */
static void copy_section(FILE *file, const char *section, FILE *pairs)
{
	bool inside = !strcmp(section, "default");
	size_t capacity = 0;
	char *line = NULL;

	rewind(file);
	while (getline(&line, &capacity, file) > 0)
		for (char *rest = line; rest;)
			copy_line(strsep(&rest, "\r"), section, &inside, pairs);
	free(line);
}

static void copy_file(FILE *file, FILE *pairs)
{
	if (!file)
		return;
	copy_section(file, "*", pairs);
	copy_section(file, "default", pairs);
	fclose(file);
}

struct gb_settings gb_settings_open(char *const *argv)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	struct gb_settings settings = { .argv = argv };
	FILE *pairs = open_memstream(&settings.pairs, &settings.size);

	if (!pairs)
		return settings;
	copy_file(gb_open_text(SYSTEM_FILE), pairs);
	if (config && *config)
		copy_file(gb_open_text("%s/llama.cpp/config.ini", config), pairs);
	else if (home)
		copy_file(gb_open_text("%s/.config/llama.cpp/config.ini", home), pairs);
	if (fclose(pairs))
		settings.size = 0;
	return settings;
}

void gb_settings_close(struct gb_settings *settings)
{
	free(settings->pairs);
	*settings = (struct gb_settings){ 0 };
}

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

/* A file names a setting by its variable, or by one of its flags without the dashes. */
static bool names(const char *name, const char *variable, const char *const *flags)
{
	for (; *flags; flags++)
		if (!strcmp(name, *flags + strspn(*flags, "-")))
			return true;
	return variable && !strcmp(name, variable);
}

static const char *off_the_line(const struct gb_settings *settings, const char *variable,
				const char *const *flags)
{
	const char *found = NULL;

	if (variable && getenv(variable))
		return getenv(variable);
	for (size_t at = 0; at < settings->size;) {
		const char *name = settings->pairs + at, *value = name + strlen(name) + 1;

		if (names(name, variable, flags))
			found = value;
		at = (size_t)(value - settings->pairs) + strlen(value) + 1;
	}
	return found;
}

const char *gb_flag_value(const struct gb_settings *settings, const char *variable,
			  const char *const *flags)
{
	const char *value = off_the_line(settings, variable, flags);

	for (char *const *word = settings->argv + 1; *word; word++)
		if (word[1] && gb_is_one_of(*word, flags))
			value = word[1];
	return value && *value ? value : NULL;
}

size_t gb_number_or(const char *text, size_t most, size_t fallback)
{
	if (!text || *text < '0' || *text > '9')
		return fallback;
	return min_size(strtoull(text, NULL, 10), most);
}

size_t gb_flag_number(const struct gb_settings *settings, const char *variable,
		      const char *const *flags, size_t most, size_t fallback)
{
	return gb_number_or(gb_flag_value(settings, variable, flags), most, fallback);
}

bool gb_flag_is_set(const struct gb_settings *settings, const char *variable,
		    const char *const *flags)
{
	for (char *const *word = settings->argv + 1; *word; word++)
		if (gb_is_one_of(*word, flags))
			return true;
	return gb_is_one_of(off_the_line(settings, variable, flags),
			    GB_WORDS("1", "on", "true", "enabled"));
}

bool gb_fit_is_off(const struct gb_settings *settings)
{
	return gb_is_one_of(gb_flag_value(settings, "LLAMA_ARG_FIT", GB_WORDS("-fit", "--fit")),
			    GB_WORDS("off", "0", "false", "disabled"));
}
