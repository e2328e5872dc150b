#include "flags.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/spelling.h"
#include "commands.h"

struct gb_flag gb_flag_take(char **argv, int *at)
{
	const char *word = argv[*at], *equals = strchr(word, '=');
	struct gb_flag flag = { .value = equals ? equals + 1 : argv[++*at] };

	snprintf(flag.name, sizeof(flag.name), "%.*s", (int)strcspn(word, "="), word);
	if (!equals && flag.value && !strcmp(flag.value, "--"))
		flag.value = NULL;
	return flag;
}

bool gb_is_help(const char *word)
{
	return !strcmp(word, "--help") || !strcmp(word, "-h");
}

/* The shim's options are known without their dashes. */
static int complain(const char *kind, struct gb_spelling *spelling, const char *const *known,
		    const char *command)
{
	const char *option = spelling->meant;

	for (; *known; known++)
		gb_spelling_offer(spelling, *known);
	if (!spelling->meant)
		return gb_fail(EXIT_USAGE, "unknown %s \"%s\"; greenboost %s%s--help lists them",
			       kind, spelling->typed, command, *command ? " " : "");
	if (starts_with(spelling->typed, spelling->meant) && spelling->meant[0] == '-' &&
	    strchr("=", spelling->typed[strlen(spelling->meant)]))
		return gb_fail(EXIT_USAGE, "%s takes no value", spelling->meant);
	return gb_fail(EXIT_USAGE, "unknown %s \"%s\"; did you mean %s%s?", kind, spelling->typed,
		       spelling->meant == option ? "--" : "", spelling->meant);
}

int gb_unknown(const char *kind, const char *typed, const char *const *known, const char *command)
{
	return complain(kind, &(struct gb_spelling){ .typed = typed }, known, command);
}

int gb_flag_pass_on(const struct gb_flag *flag, const char *const *own, const char *command)
{
	const struct gb_option *option =
		starts_with(flag->name, "--") ? gb_option_find(flag->name + 2) : NULL;
	char error[GB_ERROR_MAX];
	struct gb_options scratch;

	if (!option) {
		struct gb_spelling spelling = { .typed = flag->name };

		for (option = gb_option_table; option->name; option++)
			gb_spelling_offer(&spelling, option->name);
		return complain("option", &spelling, own, command);
	}
	if (!flag->value)
		return gb_fail(EXIT_USAGE, "%s needs a value: %s", flag->name, option->value);
	if (!gb_option_set(&scratch, option, flag->value, flag->name, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	return gb_set_variable(option->variable, flag->value);
}

int gb_set_variable(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		return gb_fail(EXIT_OWN_FAILURE, "cannot set %s: %s", name, strerror(errno));
	return GB_CONTINUE;
}
