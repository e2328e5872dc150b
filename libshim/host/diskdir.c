#include "host/diskdir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"

/* A disk with nothing free breaks a desktop. */
#define RESERVE GiB

/* For a file system without O_TMPFILE. Only a kill between the two calls leaves a file, empty. */
static int open_and_unlink(const char *dir)
{
	char *path = gb_path("%s/.greenboost-XXXXXX", dir);
	int fd = path ? mkostemp(path, O_CLOEXEC) : -1;

	if (fd >= 0)
		unlink(path);
	free(path);
	return fd;
}

int gb_diskdir_open(const char *dir, char error[GB_ERROR_MAX])
{
	struct statfs fs;
	int fd;

	if (!statfs(dir, &fs) && gb_fs_is_ram(&fs)) {
		snprintf(error, GB_ERROR_MAX,
			 "--disk: %.300s is a tmpfs, which is RAM; name a directory on a disk",
			 dir);
		return -1;
	}
	fd = open(dir, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR))
		fd = open_and_unlink(dir);
	if (fd < 0)
		snprintf(error, GB_ERROR_MAX, "--disk: cannot make a file in %.300s: %s", dir,
			 strerror(errno));
	return fd;
}

size_t gb_diskdir_free(const char *dir)
{
	struct statfs fs;

	return statfs(dir, &fs) ? 0 : sub_floor(fs.f_bavail * (size_t)fs.f_bsize, RESERVE);
}
