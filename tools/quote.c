#include "quote.h"

#include <stdio.h>

void gb_json_text(const char *name, const char *text, const char *end)
{
	if (!text || !*text) {
		printf("\"%s\": null%s", name, end);
		return;
	}
	printf("\"%s\": \"", name);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar(*text >= ' ' && *text <= '~' ? *text : '?');
	}
	printf("\"%s", end);
}
