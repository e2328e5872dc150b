/* greenboost run: checks the options, passes them on as variables, and becomes the program. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/config.h"
#include "base/stats.h"
#include "cards.h"
#include "commands.h"
#include "engines/ollama.h"
#include "preload.h"
#include "swap/control.h"

/* As env(1) and the shell use them. */
#define EXIT_OWN_FAILURE 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

#define CONTINUE (-1)

static int help(void)
{
	puts("usage: greenboost run [OPTION...] [--] PROGRAM [ARGUMENT...]\n\n"
	     "Runs a CUDA program with RAM added to its VRAM.\n\nOptions:");
	for (const struct gb_option *option = gb_option_table; option->name; option++)
		printf("  --%s %s\n      %s.\n      Default: %s. Variable: %s.\n", option->name,
		       option->value, option->help, option->fallback, option->variable);
	puts("  --help, --version\n\n"
	     "A SIZE has a binary unit: 12G, 11.5G, 512M. Each option is also a \"name = value\" line\n"
	     "in ~/.config/greenboost.conf or " GB_SYSTEM_CONFIG
	     ". A flag beats a variable, which\n"
	     "beats the user's file, then the system's. Lines after \"[program NAME]\" are for that\n"
	     "program and those that it starts.");
	return gb_finish_output();
}

static int set_variable(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		return gb_fail(EXIT_OWN_FAILURE, "cannot set %s: %s", name, strerror(errno));
	return CONTINUE;
}

/* Takes the flag at argv[*at], and leaves @at on the last word that it used. */
static int take_flag(char **argv, int *at)
{
	const char *flag = argv[*at], *equals = strchr(flag, '='), *value;
	char name[64], error[GB_ERROR_MAX];
	const struct gb_option *option;
	struct gb_options scratch;

	if (!strcmp(flag, "--help") || !strcmp(flag, "-h"))
		return help();
	if (!strcmp(flag, "--version"))
		return gb_print_version();

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(flag, "="), flag);
	option = strncmp(name, "--", 2) ? NULL : gb_option_find(name + 2);
	if (!option)
		return gb_fail(EXIT_USAGE,
			       "unknown option \"%s\"; greenboost run --help lists them", name);
	value = equals ? equals + 1 : argv[++*at];
	if (!value || (!equals && !strcmp(value, "--")))
		return gb_fail(EXIT_USAGE, "%s needs a value: %s", name, option->value);
	if (!gb_option_set(&scratch, option, value, name, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	return set_variable(option->variable, value);
}

/* Made absolute, for children that change directory. Only then: a variable hides their sections. */
static int pass_path(const char *name, char path[PATH_MAX])
{
	if (!path[0] || path[0] == '/')
		return CONTINUE;
	gb_anchor_path(path);
	return set_variable(gb_option_find(name)->variable, path);
}

/*
 * An empty summary now shows that the file can be written before a long run, and stands if the
 * program never uses CUDA.
 */
static int prepare_stats(char path[PATH_MAX])
{
	int err = path[0] ? gb_stats_write(path) : 0;

	if (err)
		return gb_fail(EXIT_USAGE, "--stats: cannot write %s: %s", path, strerror(-err));
	return pass_path("stats", path);
}

/* Gives ollama the default context of the real cards, or of those that --vram makes. */
static int prepare_ollama(char **argv, const struct gb_options *opts)
{
	size_t totals[GB_MAX_DEVICES], count;
	char tokens[16];

	if (opts->enable == GB_ENABLE_OFF || opts->report == GB_REPORT_REAL ||
	    !gb_ollama_picks_context(argv))
		return CONTINUE;
	count = gb_card_sizes(totals);
	for (size_t i = 0; i < count; i++)
		totals[i] = min_size(totals[i], opts->vram);
	snprintf(tokens, sizeof(tokens), "%u", gb_ollama_context_for(totals, count));
	return count ? set_variable(GB_OLLAMA_CONTEXT, tokens) : CONTINUE;
}

int gb_run(int argc, char **argv)
{
	char error[GB_ERROR_MAX];
	struct gb_options opts;
	int at, status;

	for (at = 1; at < argc && argv[at][0] == '-'; at++) {
		if (!strcmp(argv[at], "--")) {
			at++;
			break;
		}
		status = take_flag(argv, &at);
		if (status != CONTINUE)
			return status;
	}
	if (at >= argc)
		return gb_fail(EXIT_USAGE, "no program to run; see greenboost run --help");

	/* As the shim will read them. It could only stand aside; here a mistake stops the run. */
	if (!gb_config_load_for(argv + at, &opts, GB_SYSTEM_CONFIG, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	if (opts.enable == GB_ENABLE_ON)
		gb_swap_make_way();
	/* Also if it is off: a program that this one starts may have a section that turns it on. */
	if (!gb_preload_shim())
		return EXIT_OWN_FAILURE;
	status = prepare_stats(opts.stats);
	if (status == CONTINUE)
		status = pass_path("ledger", opts.ledger);
	if (status == CONTINUE)
		status = prepare_ollama(argv + at, &opts);
	if (status != CONTINUE)
		return status;

	execvp(argv[at], argv + at);
	status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	return gb_fail(status, "cannot run %s: %s", argv[at], strerror(errno));
}
