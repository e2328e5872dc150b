/*
 * A descriptor that the shim keeps for long. The program can close it, as a daemon closes all, and
 * then get the same number for a file of its own. So it is checked before each use.
 */
#ifndef GB_FD_H
#define GB_FD_H

#include <sys/types.h>

#include "base/util.h"

struct gb_fd {
	int number;
	dev_t device;
	ino_t inode;
};

/*
 * Takes over @number, which is a regular file's, or negative after a failed open. On failure it is
 * closed. The file's position must not be changed from then on: use pread and pwrite.
 */
bool gb_fd_keep(struct gb_fd *fd, int number);

/* Its number, or -1 if it is no longer the shim's. A system call on that fails with EBADF. */
int gb_fd_get(const struct gb_fd *fd);

/* Whether @number is one that the shim keeps, and not the program's. */
bool gb_fd_is_kept(int number);

void gb_fd_close(const struct gb_fd *fd);

#endif
