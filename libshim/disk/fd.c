#include "disk/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * The inode does not tell a descriptor from the program's: a new file gets the number of one that
 * was just freed, and the program may open the model's file too. So each is left at this position,
 * which every file system allows and at which no program has a reason to be.
 */
#define MARK ((off_t)0x67626664)

bool gb_fd_keep(struct gb_fd *fd, int number)
{
	struct stat file;

	/* In a program that has closed stdout, what it prints would go into the file. */
	if (number >= 0 && number <= STDERR_FILENO) {
		int low = number;

		number = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		close(low);
	}
	if (number < 0)
		return false;
	if (fstat(number, &file) || lseek(number, MARK, SEEK_SET) != MARK) {
		close(number);
		return false;
	}
	*fd = (struct gb_fd){ number, file.st_dev, file.st_ino };
	return true;
}

bool gb_fd_is_kept(int number)
{
	return lseek(number, 0, SEEK_CUR) == MARK;
}

int gb_fd_get(const struct gb_fd *fd)
{
	struct stat file;

	if (fstat(fd->number, &file) || file.st_dev != fd->device || file.st_ino != fd->inode ||
	    !gb_fd_is_kept(fd->number))
		return -1;
	return fd->number;
}

void gb_fd_close(const struct gb_fd *fd)
{
	if (gb_fd_get(fd) >= 0)
		close(fd->number);
}
