#include "engines/llama_server.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/program.h"
#include "base/size.h"
#include "budget/ram.h"

/* llama-server keeps old prompts' KV cells in RAM, up to this unless it is told otherwise. */
#define PROMPT_CACHE (8 * GiB)
#define MOST_MIB ((size_t)1 << 30)
/* Recurrent state and sliding windows cannot be rolled back, so each slot keeps copies of them. */
#define CHECKPOINTS 32
#define MOST_CHECKPOINTS 1024

static size_t own_growth(void);

/* Under gb_core_lock, once the constructor has run. */
static struct gb_habits habits = {
	.growth = own_growth,
	.against_growth = "give llama-server --cache-ram 0",
	.against_context = "set a shorter context, as with llama.cpp's -c 8192",
};
static size_t expected_checkpoints;

bool gb_is_llama_server(char *const *argv)
{
	const char *program = basename(argv[0]);

	return starts_with(program, "llama-server") ||
	       (!strcmp(program, "llama") && gb_is_one_of(argv[1], GB_WORDS("serve", "server")));
}

/* A negative number means no limit, and llama-server refuses what is not a number. */
size_t gb_llama_server_growth(const struct gb_settings *settings)
{
	if (!gb_is_llama_server(settings->argv))
		return 0;
	return MiB * gb_flag_number(settings, "LLAMA_ARG_CACHE_RAM",
				    GB_WORDS("-cram", "--cache-ram"), MOST_MIB, PROMPT_CACHE / MiB);
}

size_t gb_llama_server_checkpoints(const struct gb_settings *settings, const struct gb_needs *needs,
				   size_t busy)
{
	size_t count = gb_flag_number(settings, "LLAMA_ARG_CTX_CHECKPOINTS",
				      GB_WORDS("-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"),
				      MOST_CHECKPOINTS, CHECKPOINTS);

	if (!gb_is_llama_server(settings->argv))
		return 0;
	return min_size((needs->state + needs->windows) / needs->slots * busy * count,
			GB_SIZE_LIMIT);
}

void gb_llama_server_expect(size_t checkpoints)
{
	if (!checkpoints)
		return;
	gb_lock(&gb_core_lock);
	expected_checkpoints = checkpoints;
	habits.against_growth = "give llama-server --cache-ram 0 and --ctx-checkpoints 4";
	gb_ram_budget_forget();
	gb_unlock(&gb_core_lock);
	gb_info("the RAM budget leaves room for %s of checkpoints; --ctx-checkpoints or --ram changes that",
		GB_SIZE(checkpoints));
}

static size_t own_growth(void)
{
	char **argv = gb_program_arguments();
	struct gb_settings settings;
	size_t growth;

	if (!argv || !gb_is_llama_server(argv)) {
		free(argv);
		return 0;
	}
	settings = gb_settings_open(argv);
	growth = gb_llama_server_growth(&settings);
	gb_settings_close(&settings);
	free(argv);
	if (growth)
		gb_log_limited(
			1, GB_LOG_INFO,
			"the RAM budget leaves room for a prompt cache of %s; --cache-ram or "
			"--ram changes that",
			GB_SIZE(growth));
	return growth + expected_checkpoints;
}

__attribute__((constructor)) static void tell_budgets(void)
{
	gb_habits = &habits;
}
