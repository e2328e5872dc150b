#include "engines/llama_server.h"

#include <stdlib.h>
#include <string.h>

#include "engines/llama_flags.h"

/* llama-server keeps old prompts' KV cells in RAM, up to this unless it is told otherwise. */
#define PROMPT_CACHE (8 * GiB)
#define MOST_MIB (1L << 30)

/* In MiB. A negative number means no limit, and llama-server refuses what is not a number. */
static size_t cache_limit(const char *text)
{
	char *end;
	long mib = text ? strtol(text, &end, 10) : -1;

	return mib < 0 || mib > MOST_MIB || end == text ? PROMPT_CACHE : (size_t)mib * MiB;
}

/* ollama's runner is a llama-server too. */
static bool is_server(char *const *argv)
{
	const char *program = basename(argv[0]);

	return starts_with(program, "llama-server") ||
	       (!strcmp(program, "llama") && argv[1] && !strcmp(argv[1], "serve"));
}

size_t gb_llama_server_growth(char *const *argv)
{
	if (!argv || !argv[0] || !is_server(argv))
		return 0;
	return cache_limit(
		gb_flag_value(argv, "LLAMA_ARG_CACHE_RAM", GB_WORDS("-cram", "--cache-ram")));
}
