#include "base/config.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/program.h"
#include "base/shortage.h"
#include "base/spelling.h"

#define CONFIG_MAX (64 * KiB)
#define BLANKS " \t"

struct reading {
	struct gb_options *opts;
	char *const *argv; /* as for gb_program_is() */
	char *error;
	/* What another program's section sets is checked, and then dropped here. */
	struct gb_options *target, *dropped;
};

/* Settings that were copied from a web page come with no-break spaces. */
static size_t blank_at(const char *text)
{
	if (!strncmp(text, "\xc2\xa0", 2))
		return 2;
	return *text && strchr(BLANKS, *text);
}

static char *trim(char *text)
{
	char *end;

	while (blank_at(text))
		text += blank_at(text);
	end = text;
	for (char *at = text; *at; at += max_size(blank_at(at), 1))
		if (!blank_at(at))
			end = at + 1;
	*end = '\0';
	return text;
}

/* Strips quotes and a trailing comment. NULL if a quote is left open or text follows it. */
static char *bare_value(char *text)
{
	char *end;

	text = trim(text);
	if (*text == '"' || *text == '\'') {
		end = strchr(text + 1, *text);
		if (!end)
			return NULL;
		*end = '\0';
		end = trim(end + 1);
		return !*end || *end == '#' ? text + 1 : NULL;
	}
	/* A # inside a word is part of a path. */
	for (end = text; *end; end++)
		if (*text == '#' || (blank_at(end) && end[blank_at(end)] == '#'))
			break;
	*end = '\0';
	return trim(text);
}

/* NAME in "[program NAME]", or NULL. */
static char *section_name(char *line)
{
	static const char word[] = "program";
	char *end = strchr(line, ']'), *name;

	if (!end)
		return NULL;
	*end = '\0';
	end = trim(end + 1);
	line = trim(line + 1);
	if ((*end && *end != '#') || !same_letters(line, word, strlen(word)) ||
	    !blank_at(line + strlen(word)))
		return NULL;
	name = bare_value(line + strlen(word));
	return name && *name && !strpbrk(name, "/*,") ? name : NULL;
}

static bool enter_section(struct reading *reading, char *line, const char *origin)
{
	const char *name = section_name(line);

	if (name)
		reading->target =
			gb_program_is(name, reading->argv) ? reading->opts : reading->dropped;
	else
		snprintf(reading->error, GB_ERROR_MAX,
			 "%.300s: expected \"[program NAME]\", with one name and no directory, as "
			 "in [program llama-server]",
			 origin);
	return name;
}

static bool refuse_name(const char *name, const char *origin, char *error)
{
	static const char prefix[] = "GREENBOOST_";
	struct gb_spelling spelling = { .typed = name };

	if (same_letters(name, prefix, strlen(prefix)))
		spelling.typed += strlen(prefix);
	for (const struct gb_option *option = gb_option_table; option->name; option++)
		gb_spelling_offer(&spelling, option->name);
	if (spelling.meant)
		snprintf(error, GB_ERROR_MAX, "%.300s: unknown option \"%.60s\"; did you mean %s?",
			 origin, name, spelling.meant);
	else
		snprintf(error, GB_ERROR_MAX,
			 "%.300s: unknown option \"%.60s\"; greenboost run --help lists them",
			 origin, name);
	return false;
}

static bool apply_line(struct reading *reading, char *line, const char *origin)
{
	char *equals, *value, *error = reading->error;
	const struct gb_option *option;

	line = trim(line);
	if (!*line || *line == '#' || *line == ';')
		return true;
	if (*line == '[')
		return enter_section(reading, line, origin);

	equals = strchr(line, '=');
	if (!equals) {
		snprintf(error, GB_ERROR_MAX, "%.300s: expected \"name = value\", not \"%.60s\"",
			 origin, line);
		return false;
	}
	*equals = '\0';
	option = gb_option_find(trim(line));
	if (!option)
		return refuse_name(trim(line), origin, error);
	value = bare_value(equals + 1);
	if (!value) {
		snprintf(error, GB_ERROR_MAX, "%.300s: the quotes around the value do not match",
			 origin);
		return false;
	}
	return gb_option_set(reading->target, option, value, origin, error);
}

static bool apply_text(struct reading *reading, char *text, const char *path)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";

	if (!strncmp(text, byte_order_mark, strlen(byte_order_mark)))
		text += strlen(byte_order_mark);

	reading->target = reading->opts;
	for (unsigned int number = 1; *text; number++) {
		char *end = text + strcspn(text, "\r\n");
		char *next = end + (*end != '\0') + !strncmp(end, "\r\n", 2);
		char origin[GB_ERROR_MAX];

		*end = '\0';
		snprintf(origin, sizeof(origin), "%.280s:%u", path, number);
		if (!apply_line(reading, text, origin))
			return false;
		text = next;
	}
	return true;
}

/* Returns what is wrong with the file, or NULL. @text has room for CONFIG_MAX + 1 bytes. */
static const char *read_text(FILE *file, char *text)
{
	size_t length = fread(text, 1, CONFIG_MAX + 1, file);

	if (ferror(file))
		return strerror(errno);
	if (length > CONFIG_MAX)
		return "larger than 64 KiB";
	if (memchr(text, '\0', length))
		return "not plain text; save it as UTF-8";
	text[length] = '\0';
	return NULL;
}

static bool read_file(struct reading *reading, const char *path)
{
	FILE *file = gb_open_text("%s", path);
	const char *problem;
	char *text = NULL;
	bool ok;

	if (!file && (errno == ENOENT || errno == ENOTDIR))
		return true;
	if (file)
		text = malloc(CONFIG_MAX + 1);
	if (file && !text)
		gb_note_failure(ENOMEM);
	problem = text ? read_text(file, text) : strerror(errno);
	if (problem)
		snprintf(reading->error, GB_ERROR_MAX, "%.300s: %s", path, problem);
	ok = text && !problem && apply_text(reading, text, path);
	free(text);
	if (file)
		fclose(file);
	return ok;
}

/* secure_getenv, because a set-user-ID program must not write a --stats file for its caller. */
static const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

static bool read_files(struct reading *reading, const char *system_file)
{
	const char *dir = variable("XDG_CONFIG_HOME"), *home = variable("HOME");
	const char *top = dir ? dir : home;
	char *path = gb_path("%s%s/greenboost.conf", top ? top : "", dir ? "" : "/.config");
	bool ok = false;

	reading->dropped = calloc(1, sizeof(*reading->dropped));
	if (!reading->dropped)
		gb_note_failure(ENOMEM);
	if (path && reading->dropped)
		ok = read_file(reading, system_file) && (!top || read_file(reading, path));
	else
		snprintf(reading->error, GB_ERROR_MAX, "there is no memory to read the options");
	free(reading->dropped);
	free(path);
	return ok;
}

bool gb_config_load_for(char *const *argv, struct gb_options *opts, const char *system_file,
			char error[GB_ERROR_MAX])
{
	struct reading reading = { .opts = opts, .argv = argv, .error = error };

	gb_options_init(opts);
	if (!read_files(&reading, system_file))
		return false;

	for (const struct gb_option *option = gb_option_table; option->name; option++) {
		const char *value = variable(option->variable);

		if (value && !gb_option_set(opts, option, value, option->variable, error))
			return false;
	}
	return true;
}
