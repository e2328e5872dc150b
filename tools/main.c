/* The greenboost command. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

static const struct command {
	const char *name, *help;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "run", "Run a CUDA program with more memory than the GPU has", gb_run },
	{ "plan", "Estimate where a model will sit, and how fast it will run", gb_plan },
	{ "status", "Show where each program's memory is; the default", gb_status },
	{ "release", "Have running programs give VRAM back", gb_release },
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
	if (argc < 2 || !strcmp(argv[1], "--json") || !strcmp(argv[1], "--watch"))
		return gb_status(argc, argv);
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		usage();
		return gb_finish_output();
	}
	if (!strcmp(argv[1], "--version"))
		return gb_print_version();
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[1], commands[i].name))
			return commands[i].run(argc - 1, argv + 1);
	return gb_fail(EXIT_USAGE, "unknown command \"%s\"; greenboost --help lists them", argv[1]);
}
