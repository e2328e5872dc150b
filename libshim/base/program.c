#include "base/program.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/shortage.h"

#define LINE_MAX_BYTES (64 * KiB)
#define MAX_ARGUMENTS 1024
#define MAX_ANCESTORS 32

/* @process is a directory of /proc. Returns how many bytes it put before a 0. */
static size_t read_entry(const char *process, const char *entry, char *text, size_t size)
{
	FILE *file = gb_open_text("/proc/%s/%s", process, entry);
	size_t length = 0;

	if (file) {
		length = fread(text, 1, size - 1, file);
		fclose(file);
	}
	text[length] = '\0';
	return length;
}

static char **arguments_of(const char *process)
{
	char **argv = malloc(MAX_ARGUMENTS * sizeof(*argv) + LINE_MAX_BYTES), *text;
	size_t count = 0, length;

	if (!argv) {
		gb_note_failure(ENOMEM);
		return NULL;
	}
	text = (char *)(argv + MAX_ARGUMENTS);
	length = read_entry(process, "cmdline", text, LINE_MAX_BYTES);
	for (size_t at = 0; at < length && count + 1 < MAX_ARGUMENTS; at += strlen(text + at) + 1)
		argv[count++] = text + at;
	argv[count] = NULL;
	if (count)
		return argv;
	free(argv);
	return NULL;
}

char **gb_program_arguments(void)
{
	return arguments_of("self");
}

/* The parent is the second field after the name, which can hold anything. */
static size_t parent_of(const char *process)
{
	char text[256], *end;

	read_entry(process, "stat", text, sizeof(text));
	end = strrchr(text, ')');
	return end && strlen(end) > strlen(") S ") ? strtoul(end + strlen(") S "), NULL, 10) : 0;
}

static bool step_to_parent(char *process, size_t size)
{
	size_t parent = parent_of(process);

	snprintf(process, size, "%zu", parent);
	return parent;
}

size_t gb_process_parent(size_t pid)
{
	char process[32];

	snprintf(process, sizeof(process), "%zu", pid);
	return parent_of(process);
}

static bool is_interpreter(const char *command)
{
	return starts_with(command, "python") || !strcmp(command, "sh") ||
	       !strcmp(command, "bash") || !strcmp(command, "dash") || !strcmp(command, "zsh");
}

/* NULL if the code itself is on the command line, or there is none. */
static const char *script_of(char *const *argv, bool *module)
{
	*module = false;
	while (*++argv && **argv == '-') {
		const char *letter = starts_with(*argv, "--") ? NULL : strpbrk(*argv, "cmWXo");
		const char *value;

		if (!letter)
			continue;
		value = letter[1] ? letter + 1 : *++argv;
		*module = *letter == 'm';
		if (*letter == 'c' || !value)
			return NULL;
		if (*module)
			return value;
	}
	return *argv;
}

void gb_process_script(size_t pid, char *name, size_t size)
{
	const char *script = NULL;
	char process[32], **argv;
	bool module;

	snprintf(process, sizeof(process), "%zu", pid);
	argv = arguments_of(process);
	if (argv && is_interpreter(basename(argv[0])))
		script = script_of(argv, &module);
	snprintf(name, size, "%s", script ? basename(script) : "");
	free(argv);
}

/* Its directory can have any name. */
static bool is_comfyui(const char *process, const char *script)
{
	char *path =
		gb_path("/proc/%s/%s/%.*scomfy/model_management.py", process,
			*script == '/' ? "root" : "cwd", (int)(basename(script) - script), script);
	bool found = path && !strcmp(basename(script), "main.py") && !access(path, F_OK);

	free(path);
	return found;
}

static bool goes_by(const char *process, char *const *argv, const char *name)
{
	size_t length = strlen(name);
	const char *script;
	bool module;

	if (same_word(basename(argv[0]), name))
		return true;
	script = is_interpreter(basename(argv[0])) ? script_of(argv, &module) : NULL;
	if (!script)
		return false;
	if (module)
		return same_letters(script, name, length) &&
		       (!script[length] || script[length] == '.');
	return same_word(basename(script), name) ||
	       (same_word(name, "comfyui") && is_comfyui(process, script));
}

bool gb_program_is(const char *name, char *const *argv)
{
	char process[32] = "self";

	if (argv && goes_by(process, argv, name))
		return true;
	for (int depth = 0; depth < MAX_ANCESTORS; depth++) {
		char **theirs = argv && !depth ? NULL : arguments_of(process);
		bool found = theirs && goes_by(process, theirs, name);

		free(theirs);
		if (found || !step_to_parent(process, sizeof(process)))
			return found;
	}
	return false;
}
