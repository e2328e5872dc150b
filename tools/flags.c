#include "flags.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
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

int gb_flag_pass_on(const struct gb_flag *flag, const char *command)
{
	const struct gb_option *option =
		starts_with(flag->name, "--") ? gb_option_find(flag->name + 2) : NULL;
	char error[GB_ERROR_MAX];
	struct gb_options scratch;

	if (!option)
		return gb_fail(EXIT_USAGE, "unknown option \"%s\"; greenboost %s --help lists them",
			       flag->name, command);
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
