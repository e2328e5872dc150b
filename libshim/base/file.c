#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/shortage.h"

GB_PRINTF(1, 0) static char *format_path(const char *fmt, va_list args)
{
	char *path;

	if (vasprintf(&path, fmt, args) >= 0)
		return path;
	gb_note_failure(ENOMEM);
	return NULL;
}

char *gb_path(const char *fmt, ...)
{
	va_list args;
	char *path;

	va_start(args, fmt);
	path = format_path(fmt, args);
	va_end(args);
	return path;
}

FILE *gb_open_text(const char *fmt, ...)
{
	va_list args;
	FILE *file;
	char *path;
	int err;

	va_start(args, fmt);
	path = format_path(fmt, args);
	va_end(args);
	file = path ? fopen(path, "re") : NULL;
	err = errno;
	if (!file)
		gb_note_failure(err);
	free(path);
	errno = err;
	return file;
}

bool gb_read_line(const char *path, int index, char *line, size_t size)
{
	FILE *file = gb_open_text("%s", path);
	bool found = file;

	for (int i = 0; found && i <= index; i++)
		found = fgets(line, (int)size, file);
	if (file)
		fclose(file);
	if (found)
		line[strcspn(line, "\n")] = '\0';
	return found;
}

int gb_write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC), err;

	if (fd < 0)
		return errno;
	err = write(fd, text, strlen(text)) < 0 ? errno : 0;
	close(fd);
	return err;
}

/* O_NONBLOCK, or opening a pipe would wait for a writer. */
bool gb_scan_file(const char *path, bool (*visit)(const char *bytes, size_t size, void *data),
		  void *data)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	void *bytes = MAP_FAILED;
	struct stat file;
	bool result;

	if (fd < 0)
		return false;
	if (!fstat(fd, &file))
		bytes = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	close(fd);
	if (bytes == MAP_FAILED)
		return false;
	result = visit(bytes, (size_t)file.st_size, data);
	munmap(bytes, (size_t)file.st_size);
	return result;
}

bool gb_fs_is_ram(const struct statfs *fs)
{
	return fs->f_type == TMPFS_MAGIC || fs->f_type == RAMFS_MAGIC;
}

bool gb_file_may_reach(size_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}
