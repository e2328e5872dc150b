#include "base/memo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *gb_memo_path(const char *fmt, ...)
{
	const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
	const char *top = cache && *cache ? cache : home;
	char name[128], *path;
	va_list args;

	va_start(args, fmt);
	vsnprintf(name, sizeof(name), fmt, args);
	va_end(args);
	if (!top || !*top ||
	    asprintf(&path, "%s%s/greenboost/%s", top, top == cache ? "" : "/.cache", name) < 0)
		return NULL;
	return path;
}

/* As under sudo -E. A ~/.cache that root had made would be of no use to its user's programs. */
static bool would_intrude(char *path)
{
	struct stat file;

	for (char *slash; !geteuid() && (slash = strrchr(path, '/'));) {
		*slash = '\0';
		if (!stat(path, &file))
			return file.st_uid;
	}
	return false;
}

/* The last two of the path's directories. A home that does not exist is not the shim's to make. */
static void make_directories(char *path)
{
	char *slash;

	*strrchr(path, '/') = '\0';
	slash = strrchr(path, '/');
	*slash = '\0';
	mkdir(path, 0700);
	*slash = '/';
	mkdir(path, 0700);
}

/* By renaming, so that a reader, or a process that does the same, never meets half a file. */
static bool replace(const char *path, char *fresh, const char *text)
{
	int fd = mkostemp(fresh, O_CLOEXEC);
	bool done;

	if (fd < 0)
		return false;
	done = write(fd, text, strlen(text)) == (ssize_t)strlen(text);
	done = !close(fd) && done && !rename(fresh, path);
	if (!done)
		unlink(fresh);
	return done;
}

bool gb_memo_write(const char *path, const char *text)
{
	size_t size = strlen(path) + sizeof(".XXXXXX");
	char *scratch = malloc(size);
	bool done = false;

	if (!scratch)
		return false;
	if (would_intrude(memcpy(scratch, path, strlen(path) + 1))) {
		errno = EPERM;
	} else {
		make_directories(memcpy(scratch, path, strlen(path) + 1));
		snprintf(scratch, size, "%s.XXXXXX", path);
		done = replace(path, scratch, text);
	}
	free(scratch);
	return done;
}
