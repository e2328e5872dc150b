#include "engines/ollama.h"

#include <stdlib.h>
#include <string.h>

/* As ollama reads a number: blanks and quotes are dropped, and anything else means 0. */
static size_t number_in(const char *variable)
{
	static const char wrapping[] = " \t\r\n\"'";
	const char *text = getenv(variable);
	size_t digits;

	if (!text)
		return 0;
	text += strspn(text, wrapping);
	digits = strspn(text, "0123456789");
	return text[digits + strspn(text + digits, wrapping)] ? 0 : strtoull(text, NULL, 10);
}

size_t gb_ollama_context(void)
{
	return number_in(GB_OLLAMA_CONTEXT);
}

bool gb_ollama_picks_context(char *const *argv)
{
	return argv[0] && !strcmp(basename(argv[0]), "ollama") && argv[1] &&
	       (!strcmp(argv[1], "serve") || !strcmp(argv[1], "start")) && !gb_ollama_context();
}

unsigned int gb_ollama_context_for(const size_t *totals, size_t count)
{
	size_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += sub_floor(totals[i], number_in("OLLAMA_GPU_OVERHEAD"));
	if (sum >= 47 * GiB)
		return 262144;
	return sum >= 23 * GiB ? 32768 : 4096;
}
