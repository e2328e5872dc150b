#include "host/record.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define ID_DIGITS 16
/* Another user can fill the directory, and must not hold up an allocation by that. */
#define MOST_SWEPT 4096

/* For the caller to free; NULL if there is no memory. */
static char *path_of(const char *ledger, uint64_t id)
{
	return gb_path("%s.%016" PRIx64, ledger, id);
}

static bool could_be_record(const struct stat *file)
{
	return S_ISREG(file->st_mode) && file->st_size == sizeof(struct gb_record) &&
	       !(file->st_mode & (S_IWGRP | S_IWOTH));
}

/* Read, never mapped: its owner could cut it short. Nor can a lease on it hold up the open. */
int gb_record_open(const char *ledger, uint64_t id, int mode, struct gb_sighting *sighting)
{
	struct gb_record *record = &sighting->record;
	char *path = path_of(ledger, id);
	struct stat file;
	int fd = -1;

	errno = EINVAL;
	if (path && !lstat(path, &file) && could_be_record(&file))
		fd = open(path, mode | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	free(path);
	if (fd < 0)
		return -1;
	if (!fstat(fd, &file) && could_be_record(&file) &&
	    pread(fd, record, sizeof(*record), 0) == sizeof(*record) &&
	    record->magic == GB_RECORD_MAGIC && record->id == id) {
		sighting->owner = file.st_uid;
		return fd;
	}
	close(fd);
	errno = EINVAL;
	return -1;
}

/* Anyone can take a read lock, but only the owner the write lock that this finds. */
bool gb_record_is_live(int fd)
{
	struct flock lock = { .l_type = F_RDLCK, .l_whence = SEEK_SET };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type == F_WRLCK;
}

static DIR *open_directory(const char *ledger)
{
	const char *slash = strrchr(ledger, '/');
	char *path = gb_path("%.*s.", slash ? (int)(slash + 1 - ledger) : 0, ledger);
	DIR *dir = path ? opendir(path) : NULL;

	free(path);
	return dir;
}

static bool names_record(const char *name, const char *ledger, uint64_t *id)
{
	const char *base = basename(ledger), *digits = name + strlen(base) + 1;

	if (!starts_with(name, base) || digits[-1] != '.' ||
	    strspn(digits, "0123456789abcdef") != ID_DIGITS || digits[ID_DIGITS])
		return false;
	*id = strtoull(digits, NULL, 16);
	return true;
}

/* Through at most @most files, for the records whose processes are @live, or are not. */
static int walk(const char *ledger, size_t most, bool live,
		void (*seen)(const struct gb_sighting *, void *), void *data)
{
	DIR *dir = open_directory(ledger);
	struct dirent *entry;

	if (!dir)
		return errno;
	while (most-- && (entry = readdir(dir))) {
		struct gb_sighting sighting;
		uint64_t id;
		int fd;

		if (!names_record(entry->d_name, ledger, &id))
			continue;
		fd = gb_record_open(ledger, id, O_RDONLY, &sighting);
		if (fd < 0)
			continue;
		if (gb_record_is_live(fd) == live)
			seen(&sighting, data);
		close(fd);
	}
	closedir(dir);
	return 0;
}

int gb_records_list(const char *ledger, void (*seen)(const struct gb_sighting *, void *),
		    void *data)
{
	return walk(ledger, SIZE_MAX, true, seen, data);
}

static void bury(const struct gb_sighting *dead, void *ledger)
{
	if (dead->owner == geteuid())
		gb_record_unlist(&dead->record, ledger);
}

uint64_t gb_pid_space(void)
{
	struct stat space;

	return stat("/proc/self/ns/pid", &space) ? 0 : space.st_ino;
}

/*
 * Locked before it has contents or can be opened by others. The lock is the open file's, which the
 * mapping keeps: there is no fd for the program to close, and a forked child gets neither.
 */
static struct gb_record *fill(int fd, const struct gb_record *first)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
	void *record;

	/* Written, so that a full file system is an error here and not a SIGBUS later. */
	if (fcntl(fd, F_OFD_SETLK, &lock) || write(fd, first, sizeof(*first)) != sizeof(*first) ||
	    fchmod(fd, 0644))
		return NULL;
	record = mmap(NULL, sizeof(*first), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (record == MAP_FAILED)
		return NULL;
	madvise(record, sizeof(*first), MADV_DONTFORK);
	return record;
}

struct gb_record *gb_record_create(const char *ledger)
{
	struct gb_record first = { GB_RECORD_MAGIC, .pid = (uint64_t)getpid(),
				   .pid_space = gb_pid_space() };
	struct gb_record *record;
	char *path;
	int fd, err;

	errno = EFBIG;
	if (!gb_file_may_reach(sizeof(first)) ||
	    getrandom(&first.id, sizeof(first.id), GRND_NONBLOCK) != sizeof(first.id))
		return NULL;
	snprintf(first.program, sizeof(first.program), "%s", program_invocation_short_name);

	walk(ledger, MOST_SWEPT, false, bury, (void *)ledger);
	path = path_of(ledger, first.id);
	fd = path ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
	free(path);
	if (fd < 0)
		return NULL;
	record = fill(fd, &first);
	err = errno;
	if (!record)
		gb_record_unlist(&first, ledger);
	close(fd);
	errno = err;
	return record;
}

bool gb_record_is_listed(const struct gb_record *record, const char *ledger)
{
	char *path = path_of(ledger, record->id);
	struct stat file;
	bool listed = !path || !lstat(path, &file);

	free(path);
	return listed;
}

void gb_record_unlist(const struct gb_record *record, const char *ledger)
{
	char *path = path_of(ledger, record->id);

	if (path)
		unlink(path);
	free(path);
}

void gb_record_drop(struct gb_record *record)
{
	munmap(record, sizeof(*record));
}
