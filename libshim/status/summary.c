#include "status/summary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/output.h"
#include "base/util.h"

#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)

static bool is_open_as(int fd, const struct stat *file)
{
	struct stat open;

	return !fstat(fd, &open) && open.st_dev == file->st_dev && open.st_ino == file->st_ino;
}

static bool is_writable(int fd)
{
	return (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

/*
 * The descriptor with which this process is using the file at @path, or -1. Opening it again would
 * write over what is there, and a socket cannot be opened at all.
 */
static int descriptor_of(const char *path)
{
	struct dirent *entry;
	struct stat file;
	int found = -1;
	DIR *fds;

	if (stat(path, &file))
		return -1;
	fds = opendir("/proc/self/fd");
	while (fds && found < 0 && (entry = readdir(fds))) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && is_open_as(fd, &file) && is_writable(fd))
			found = fd;
	}
	if (fds)
		closedir(fds);
	/* The program's input is not to be replaced either. A write to it fails. */
	if (found < 0 && S_ISREG(file.st_mode) && is_open_as(STDIN_FILENO, &file))
		return STDIN_FILENO;
	return found;
}

int gb_summary_prepare(const char *path)
{
	int fd = descriptor_of(path);
	struct stat file;

	if (fd >= 0)
		return is_writable(fd) ? 0 : EBADF;
	/* The reader of a named pipe would take a close for the end of its input. */
	if (!stat(path, &file) && S_ISFIFO(file.st_mode))
		return access(path, W_OK) ? errno : 0;

	fd = open(path, OPEN_FLAGS | O_CREAT | O_EXCL, 0666);
	if (fd >= 0)
		unlink(path);
	else if (errno == EEXIST)
		fd = open(path, OPEN_FLAGS | O_CREAT | O_TRUNC, 0666);
	if (fd < 0)
		return errno;
	close(fd);
	return 0;
}

/* In place, so that the file keeps its owner, its mode and its links, and can be a bind mount. */
static int replace(int fd, const char *text)
{
	struct flock lock = { .l_type = F_WRLCK };
	int err;

	/* Another process is writing its own, and the two must not mix. */
	if (fcntl(fd, F_OFD_SETLK, &lock) && errno == EAGAIN)
		return EBUSY;
	if (ftruncate(fd, 0))
		return errno;
	err = gb_output(fd, text, strlen(text));
	/* No summary is better than half of one. */
	return err && ftruncate(fd, 0) ? errno : err;
}

static int write_named(const char *path, const char *text)
{
	int fd = open(path, OPEN_FLAGS | O_CREAT, 0666), err;
	struct stat file;

	if (fd < 0)
		return errno;
	if (!fstat(fd, &file) && S_ISREG(file.st_mode))
		err = replace(fd, text);
	else
		err = gb_output(fd, text, strlen(text));
	return close(fd) && !err ? errno : err;
}

/* exit() flushes stdout only later, and the summary would land in the middle of a line. */
static void flush_before(int fd)
{
	if (fd != STDOUT_FILENO || ftrylockfile(stdout))
		return;
	fflush(stdout);
	funlockfile(stdout);
}

int gb_summary_write(const char *path, const char *text)
{
	int fd = descriptor_of(path);

	flush_before(fd);
	return fd >= 0 ? gb_output(fd, text, strlen(text)) : write_named(path, text);
}
