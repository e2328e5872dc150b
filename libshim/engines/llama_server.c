#include "engines/llama_server.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/program.h"
#include "base/size.h"
#include "budget/ram.h"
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

static size_t own_growth(void)
{
	char **argv = gb_program_arguments();
	size_t growth = gb_llama_server_growth(argv);

	free(argv);
	if (growth)
		gb_log_limited(
			1, GB_LOG_INFO,
			"the RAM budget leaves room for a prompt cache of %s; --cache-ram or "
			"--ram changes that",
			GB_SIZE(growth));
	return growth;
}

__attribute__((constructor)) static void tell_budgets(void)
{
	static const struct gb_habits habits = {
		.growth = own_growth,
		.against_growth = "give llama-server --cache-ram 0",
		.against_context = "set a shorter context, as with llama.cpp's -c 8192",
	};

	gb_habits = &habits;
}
