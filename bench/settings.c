#include "settings.h"

#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NUMBER (1 << 24)

static bool store(const struct setting *setting, const char *value)
{
	char *end;
	long number = strtol(value, &end, 10);

	if (setting->text)
		*setting->text = value;
	else if (end == value || *end || number < 0 || number > MAX_NUMBER)
		return false;
	else
		*setting->number = (int)number;
	return true;
}

void settings_parse(const struct setting *table, const char *argument)
{
	size_t length = strcspn(argument, "=");

	for (const struct setting *setting = table; argument[length] && setting->name; setting++)
		if (strlen(setting->name) == length && !strncmp(setting->name, argument, length) &&
		    store(setting, argument + length + 1))
			return;
	errx(2, "bad setting \"%s\": expected a known NAME=VALUE", argument);
}

void settings_usage(const struct setting *table, const char *usage)
{
	fputs(usage, stderr);
	for (const struct setting *setting = table; setting->name; setting++)
		fprintf(stderr, "  %-12s %s\n", setting->name, setting->help);
	exit(2);
}
