#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"

bool gb_find_library(const char *name, const char *advice, char path[PATH_MAX])
{
	static const char *const places[] = { "", "/../lib" };
	char dir[PATH_MAX], candidate[PATH_MAX + 64];

	if (!realpath("/proc/self/exe", dir))
		return gb_fail(false, "cannot find this command's own directory: %s",
			       strerror(errno));
	*strrchr(dir, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(candidate, sizeof(candidate), "%s%s/%s", dir, places[i], name);
		if (realpath(candidate, path) && !access(path, R_OK))
			return true;
	}
	return gb_fail(false, "cannot find %s in %s or in %s/../lib%s", name, dir, dir, advice);
}

void gb_exec_tool(const char *const argv[])
{
	static const char *const places[] = { "/usr/sbin", "/sbin" };
	char path[PATH_MAX];

	execvp(argv[0], (char *const *)argv);
	for (size_t i = 0; errno == ENOENT && i < ARRAY_SIZE(places); i++) {
		snprintf(path, sizeof(path), "%s/%s", places[i], argv[0]);
		execv(path, (char *const *)argv);
	}
	if (errno == ENOENT)
		dprintf(STDERR_FILENO, "greenboost: %s is not installed\n", argv[0]);
	else
		dprintf(STDERR_FILENO, "greenboost: cannot run %s: %s\n", argv[0], strerror(errno));
}

/* Into a file: a pipe would be held open by whatever the program leaves running. */
bool gb_run_tool(const char *const argv[], char *output, size_t size)
{
	int printed = memfd_create("output", MFD_CLOEXEC), status = -1;
	pid_t child = printed < 0 ? -1 : fork();
	ssize_t length = 0;

	if (!child) {
		dup2(printed, STDOUT_FILENO);
		dup2(printed, STDERR_FILENO);
		gb_exec_tool(argv);
		_exit(EXIT_FAILURE);
	}
	if (child > 0) {
		TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
		length = pread(printed, output, size - 1, 0);
	}
	while (length > 0 && output[length - 1] == '\n')
		length--;
	output[length > 0 ? length : 0] = '\0';
	if (child < 0)
		snprintf(output, size, "cannot run %s: %s", argv[0], strerror(errno));
	if (printed >= 0)
		close(printed);
	return !status;
}
