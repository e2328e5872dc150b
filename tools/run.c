/* greenboost run: checks the options, passes them on as variables, and becomes the program. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/config.h"
#include "cards.h"
#include "commands.h"
#include "engines/ollama.h"
#include "flags.h"
#include "host/diskdir.h"
#include "host/handover.h"
#include "opaque.h"
#include "preload.h"
#include "status/summary.h"
#include "swap/control.h"

/* As env(1) and the shell use them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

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

/* Takes the flag at argv[*at], and leaves @at on the last word that it used. */
static int take_flag(char **argv, int *at)
{
	struct gb_flag flag;

	if (gb_is_help(argv[*at]))
		return help();
	if (!strcmp(argv[*at], "--version"))
		return gb_print_version();
	flag = gb_flag_take(argv, at);
	return gb_flag_pass_on(&flag, GB_WORDS("--help", "--version"), "run");
}

/* Made absolute, for children that change directory. Only then: a variable hides their sections. */
static int pass_path(const char *name, char path[PATH_MAX])
{
	if (!path[0] || path[0] == '/')
		return GB_CONTINUE;
	gb_anchor_path(path);
	return gb_set_variable(gb_option_find(name)->variable, path);
}

/* A mistake is found before a long run, and a run that is killed leaves no earlier summary. */
static int prepare_stats(char path[PATH_MAX])
{
	int err = path[0] ? gb_summary_prepare(path) : 0;

	if (err)
		return gb_fail(EXIT_USAGE, "--stats: cannot write %s: %s", path, strerror(err));
	return pass_path("stats", path);
}

/* The shim would only warn and go on without it, perhaps minutes into a load. */
static int prepare_disk(struct gb_options *opts)
{
	char error[GB_ERROR_MAX];

	if (opts->disk[0] && opts->enable == GB_ENABLE_ON) {
		int fd = gb_diskdir_open(opts->disk, error);

		if (fd < 0)
			return gb_fail(EXIT_USAGE, "%s", error);
		close(fd);
	}
	return pass_path("disk", opts->disk);
}

static int prepare_ollama(char **argv, const struct gb_options *opts)
{
	unsigned int context = gb_card_context(argv, opts);
	char tokens[16];

	snprintf(tokens, sizeof(tokens), "%u", context);
	return context ? gb_set_variable(GB_OLLAMA_CONTEXT, tokens) : GB_CONTINUE;
}

/* The shim cannot read its options as it starts a program, so it is told whether to speak then. */
static int prepare_handover(const char *program, const char *shim, const struct gb_options *opts)
{
	if (opts->enable == GB_ENABLE_OFF || opts->log < GB_LOG_NOTICE) {
		unsetenv(GB_PRELOADED);
		return GB_CONTINUE;
	}
	gb_handover_check(shim, (struct gb_handover){ program, true, environ });
	gb_warn_if_opaque(program);
	return gb_set_variable(GB_PRELOADED, shim);
}

int gb_run(int argc, char **argv)
{
	char error[GB_ERROR_MAX], shim[PATH_MAX];
	struct gb_options opts;
	int at, status;

	for (at = 1; at < argc && argv[at][0] == '-'; at++) {
		if (!strcmp(argv[at], "--")) {
			at++;
			break;
		}
		status = take_flag(argv, &at);
		if (status != GB_CONTINUE)
			return status;
	}
	if (at >= argc)
		return gb_fail(EXIT_USAGE, "no program to run; see greenboost run --help");

	/* As the shim will read them. It could only stand aside; here a mistake stops the run. */
	if (!gb_config_load_for(argv + at, &opts, GB_SYSTEM_CONFIG, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	status = prepare_disk(&opts);
	if (status != GB_CONTINUE)
		return status;
	if (opts.enable == GB_ENABLE_ON)
		gb_swap_make_way();
	/* Also if it is off: a program that this one starts may have a section that turns it on. */
	if (!gb_preload_shim(shim))
		return EXIT_OWN_FAILURE;
	status = prepare_stats(opts.stats);
	if (status == GB_CONTINUE)
		status = pass_path("ledger", opts.ledger);
	if (status == GB_CONTINUE)
		status = prepare_ollama(argv + at, &opts);
	if (status == GB_CONTINUE)
		status = prepare_handover(argv[at], shim, &opts);
	if (status != GB_CONTINUE)
		return status;

	execvp(argv[at], argv + at);
	status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	return gb_fail(status, "cannot run %s: %s", argv[at], strerror(errno));
}
