/* The greenboost command. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "flags.h"

static const struct command {
	const char *name, *help;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "run", "Run a CUDA program with more memory than the GPU has", gb_run },
	{ "plan", "Estimate where a model will sit, and how fast it will run", gb_plan },
	{ "compare", "Measure a model with GreenBoost, and with llama.cpp alone",
	  gb_compare_speeds },
	{ "status", "Show where each program's memory is; the default", gb_status },
	{ "release", "Have running programs give VRAM back", gb_release },
	{ "doctor", "Check the driver, the GPUs and the system, and say what to fix", gb_doctor },
	{ "enable", "Make ollama's service use GreenBoost", gb_enable },
	{ "disable", "Stop ollama's service from using it", gb_disable },
	{ "pool", "Resize the kernel module's pool of RAM", gb_pool },
	{ "swap", "Use idle VRAM as swap", gb_swap },
};

int gb_fail(int status, const char *fmt, ...)
{
	va_list args;

	fputs("greenboost: ", stderr);
	va_start(args, fmt);
	vfprintf(stderr, fmt, args);
	va_end(args);
	fputc('\n', stderr);
	return status;
}

int gb_finish_output(void)
{
	if (fflush(stdout) || ferror(stdout))
		return gb_fail(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
	return EXIT_SUCCESS;
}

int gb_print_version(void)
{
	puts("greenboost " GB_VERSION);
	return gb_finish_output();
}

bool gb_is_terminal(int fd)
{
	const char *kind = getenv("TERM");

	return isatty(fd) && !(kind && !strcmp(kind, "dumb"));
}

bool gb_wants_colour(void)
{
	const char *refusal = getenv("NO_COLOR");

	return gb_is_terminal(STDOUT_FILENO) && !(refusal && *refusal);
}

static void usage(void)
{
	fputs("usage: greenboost [COMMAND] [ARGUMENT...]\n"
	      "       greenboost --help | --version\n\nCommands:\n",
	      stdout);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-8s %s\n", commands[i].name, commands[i].help);
	fputs("\ngreenboost COMMAND --help lists a command's options.\n", stdout);
}

int main(int argc, char **argv)
{
	const char *known[ARRAY_SIZE(commands) + 5] = {
		[ARRAY_SIZE(commands)] = "--help", "--version", "--json", "--watch"
	};

	if (argc < 2 || !strcmp(argv[1], "--json") || !strcmp(argv[1], "--watch"))
		return gb_status(argc, argv);
	if (gb_is_help(argv[1])) {
		usage();
		return gb_finish_output();
	}
	if (!strcmp(argv[1], "--version"))
		return gb_print_version();
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[1], commands[i].name))
			return commands[i].run(argc - 1, argv + 1);
		known[i] = commands[i].name;
	}
	return gb_unknown(argv[1][0] == '-' ? "option" : "command", argv[1], known, "");
}
