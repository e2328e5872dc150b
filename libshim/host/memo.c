#include "host/memo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"
#include "base/size.h"

#define DAY (24L * 3600)

char *gb_memo_path(const char *fmt, ...)
{
	const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
	const char *top = cache && *cache ? cache : home;
	char name[128];
	va_list args;

	if (!top || !*top)
		return NULL;
	va_start(args, fmt);
	vsnprintf(name, sizeof(name), fmt, args);
	va_end(args);
	return gb_path("%s%s/greenboost/%s", top, top == cache ? "" : "/.cache", name);
}

/* Makes the part of @path that comes before the slash at @end. */
static void make_directory(char *path, char *end)
{
	*end = '\0';
	mkdir(path, 0700);
	*end = '/';
}

/* The last two of the path's directories. A home that does not exist is not the shim's to make. */
static void make_directories(char *path)
{
	char *last = strrchr(path, '/');

	make_directory(path, memrchr(path, '/', (size_t)(last - path)));
	make_directory(path, last);
}

/* As under sudo -E. A ~/.cache that root had made would be of no use to its user's programs. */
static bool would_intrude(const char *path)
{
	char *dir = geteuid() ? NULL : strdup(path);
	struct stat file = { 0 };

	for (char *slash; dir && (slash = strrchr(dir, '/'));) {
		*slash = '\0';
		if (!stat(dir, &file))
			break;
	}
	free(dir);
	return file.st_uid;
}

/* By renaming, so that a reader, or a process that does the same, never meets half a file. */
static bool replace(const char *path, const char *text)
{
	char *fresh = gb_path("%s.XXXXXX", path);
	int fd = fresh ? mkostemp(fresh, O_CLOEXEC) : -1;
	bool done = false;

	if (fd >= 0) {
		errno = gb_output(fd, text, strlen(text));
		done = !errno;
		done = !close(fd) && done && !rename(fresh, path);
		if (!done)
			unlink(fresh);
	}
	free(fresh);
	return done;
}

bool gb_memo_write(const char *path, const char *text)
{
	char *scratch;

	if (would_intrude(path)) {
		errno = EPERM;
		return false;
	}
	scratch = strdup(path);
	if (scratch)
		make_directories(scratch);
	free(scratch);
	return replace(path, text);
}

/* O_NONBLOCK, or opening a pipe would wait for a writer. */
bool gb_memo_read(const char *path, unsigned int days, char *text, size_t size)
{
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
	ssize_t length = 0;
	struct stat file;

	if (fd >= 0 && !fstat(fd, &file) && time(NULL) - file.st_mtime <= days * DAY)
		length = read(fd, text, size - 1);
	if (fd >= 0)
		close(fd);
	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

bool gb_memo_number(const char *text, const char *name, size_t *number)
{
	for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
		size_t value;
		char *rest;

		if (!starts_with(line, name) || line[strlen(name)] != ' ')
			continue;
		value = strtoull(line + strlen(name), &rest, 10);
		if (rest != end || value > GB_SIZE_LIMIT)
			return false;
		*number = value;
		return true;
	}
	return false;
}
