#include "host/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/shortage.h"

/* Each process locks from the start of a slot, one byte for each MiB, in its group's section. */
#define SLOT ((off_t)1 << 24)
#define SLOTS ((off_t)1 << 24)
#define SECTION (SLOT * SLOTS)
#define SECTIONS ((off_t)1 << 14)
#define END (SECTION * SECTIONS)
/* Bounds a survey of a ledger that others keep changing. */
#define MAX_QUERIES 16384

/* Process locks, not OFD ones: a forked child must not keep its dead parent's figure alive. */
static int fd = -1;
static struct stat identity;
static off_t section, slot, figure;

static bool is_ours(const struct stat *file)
{
	return file->st_dev == identity.st_dev && file->st_ino == identity.st_ino;
}

static int change_lock(short type, off_t start, off_t length)
{
	struct flock lock = {
		.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length
	};

	return length && fcntl(fd, F_SETLK, &lock) ? errno : 0;
}

static int publish(void)
{
	int err = change_lock(F_RDLCK, slot, figure);

	return err ? err : change_lock(F_UNLCK, slot + figure, SLOT - figure);
}

/* Not the pid, which is unique only within a namespace. */
static off_t pick_slot(void)
{
	uint32_t number;

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
		number = (uint32_t)getpid();
	return section + number % SLOTS * SLOT;
}

/* Its owner chooses who can lock it, and a lock is a claim that cannot be checked. */
static bool is_trusted(const struct stat *file)
{
	return !file->st_uid || file->st_uid == geteuid();
}

/* Closing any other file would drop the locks that the program itself has on it. */
static int fault_of(const struct stat *file)
{
	if (!is_trusted(file))
		return EPERM;
	return S_ISREG(file->st_mode) && !file->st_size && file->st_nlink == 1 ? 0 : EINVAL;
}

bool gb_ledger_is_foreign(const char *path)
{
	struct stat file;

	return !lstat(path, &file) &&
	       (!is_trusted(&file) || (access(path, R_OK) && errno == EACCES));
}

static int open_file(const char *path, bool create)
{
	int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;
	struct stat file;
	int err;

	fd = create ? open(path, flags | O_CREAT | O_EXCL, 0400) : -1;
	if (fd < 0) {
		if ((create && errno != EEXIST) || lstat(path, &file))
			return errno;
		err = fault_of(&file);
		if (err)
			return err;
		fd = open(path, flags);
		if (fd < 0)
			return errno;
	}
	/* Again, because the name may have changed hands. */
	err = fstat(fd, &identity) ? errno : fault_of(&identity);
	if (err) {
		close(fd);
		fd = -1;
	}
	return err;
}

/* The program may have closed the fd, and a clean-up of /dev/shm may have removed the file. */
static int attach_to(const char *path)
{
	struct stat file;
	int err;

	if (fd >= 0 && !fstat(fd, &file) && is_ours(&file)) {
		if (!lstat(path, &file) && is_ours(&file) && slot / SECTION * SECTION == section)
			return 0;
		close(fd);
	}
	err = open_file(path, figure);
	gb_note_failure(err);
	if (err)
		return err;
	slot = pick_slot();
	return publish();
}

static int attach(const char *path)
{
	char *own;
	int err;

	if (!gb_ledger_is_foreign(path))
		return attach_to(path);
	own = gb_path("%s.%u", path, geteuid());
	err = own ? attach_to(own) : ENOMEM;
	free(own);
	return err;
}

/* A process that holds nothing keeps no fd. */
static void detach_if_idle(void)
{
	if (fd >= 0 && !figure) {
		close(fd);
		fd = -1;
	}
}

/* Two groups that fall in one section count each other, which errs on the safe side. */
void gb_ledger_join(uint64_t group)
{
	section = group ? (off_t)(1 + group % (SECTIONS - 1)) * SECTION : 0;
}

int gb_ledger_set(const char *path, size_t bytes)
{
	off_t wanted = (off_t)min_size(round_up(bytes, MiB) / MiB, SLOT - 1);
	int err;

	if (wanted == figure && (fd >= 0 || !figure))
		return 0;
	figure = wanted;
	err = attach(path);
	if (!err)
		err = publish();
	detach_if_idle();
	return figure ? err : 0;
}

/* The kernel names any lock in a range, so the lowest is found by narrowing the range. */
static bool lowest_lock(off_t from, off_t to, struct flock *lowest, int *queries)
{
	off_t end = to;

	while (from < end && ++*queries <= MAX_QUERIES) {
		struct flock lock = { .l_type = F_WRLCK,
				      .l_whence = SEEK_SET,
				      .l_start = from,
				      .l_len = end - from };

		if (fcntl(fd, F_GETLK, &lock) || lock.l_type == F_UNLCK)
			break;
		*lowest = lock;
		end = lock.l_start;
	}
	return end != to;
}

static size_t sum(const char *path, off_t from, off_t to)
{
	struct flock lock = { 0 };
	size_t bytes = 0;
	int queries = 0;

	if (attach(path))
		return 0;
	while (lowest_lock(from, to, &lock, &queries) && lock.l_len && lock.l_len < END) {
		if (lock.l_start % SLOT == 0 && lock.l_len < SLOT)
			bytes += (size_t)lock.l_len * MiB;
		from = lock.l_start + lock.l_len;
	}
	detach_if_idle();
	return bytes;
}

static _Atomic size_t others_lately;

size_t gb_ledger_others(const char *path)
{
	size_t others = sum(path, 0, END);

	others_lately = others;
	return others;
}

size_t gb_ledger_others_lately(void)
{
	return others_lately;
}

size_t gb_ledger_fellows(const char *path)
{
	return section ? sum(path, section, section + SECTION) : 0;
}
