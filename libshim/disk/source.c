#include "disk/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* At a time. It stays in the processor's cache, and malloc does not map it afresh. */
#define COMPARED (120 * KiB)
/* In seconds. No file system dates its files more coarsely. */
#define COARSEST_DATE 2

#define TOO_SHORT "it ends too soon"

/* Some file systems have no direct I/O, and some accept the flag and then refuse the reads. */
static void try_direct(struct gb_disk_source *file)
{
	void *sector = aligned_alloc(GB_SECTOR, GB_SECTOR);
	int fd = file->fd.number;

	file->direct = sector && !fcntl(fd, F_SETFL, O_DIRECT) &&
		       pread(fd, sector, GB_SECTOR, GB_SECTOR) >= 0;
	if (!file->direct)
		fcntl(fd, F_SETFL, 0);
	free(sector);
}

bool gb_source_open(struct gb_disk_source *source, const char *path)
{
	if (!gb_fd_keep(&source->fd, open(path, O_RDONLY | O_CLOEXEC)))
		return false;
	try_direct(source);
	return true;
}

static bool is_file(const struct gb_disk_source *file, const struct stat *named)
{
	return file->fd.device == named->st_dev && file->fd.inode == named->st_ino &&
	       gb_fd_get(&file->fd) >= 0;
}

const struct gb_disk_source *gb_source_find(struct gb_disk_source **list, const char *path,
					    const struct stat *named)
{
	struct gb_disk_source *source;

	for (source = *list; source; source = source->next)
		if (is_file(source, named))
			return source;

	source = calloc(1, sizeof(*source));
	if (!source)
		return NULL;
	source->name = realpath(path, NULL);
	if (!source->name || !gb_source_open(source, path))
		goto free_source;
	if (!is_file(source, named) ||
	    !gb_fd_keep(&source->buffered, open(path, O_RDONLY | O_CLOEXEC)))
		goto close_file;
	source->size = named->st_size;
	source->modified = named->st_mtim;
	source->next = *list;
	return *list = source;

close_file:
	gb_fd_close(&source->fd);
free_source:
	free(source->name);
	free(source);
	return NULL;
}

/* By the inode alone: on btrfs and overlayfs, a mapping shows another device than stat does. */
const struct gb_disk_source *gb_source_behind(struct gb_disk_source **list,
					      const struct gb_mapped *mapped, size_t size)
{
	struct stat named;

	if (size > mapped->size || stat(mapped->path, &named) || !S_ISREG(named.st_mode) ||
	    named.st_ino != mapped->inode || mapped->at + size > (size_t)named.st_size)
		return NULL;
	return gb_source_find(list, mapped->path, &named);
}

void gb_sources_close(struct gb_disk_source **list)
{
	for (struct gb_disk_source *source; (source = *list); free(source)) {
		*list = source->next;
		gb_fd_close(&source->fd);
		gb_fd_close(&source->buffered);
		free(source->name);
	}
}

/* Returns NULL, or what went wrong. */
static const char *read_sectors(const struct gb_disk_source *file, char *buffer, size_t at,
				size_t needed)
{
	size_t size = round_up(needed, GB_SECTOR);
	int fd = gb_fd_get(&file->fd);

	if (fd < 0)
		return GB_CLOSED_BY_PROGRAM;
	for (size_t done = 0; done < needed;) {
		ssize_t got = pread(fd, buffer + done, size - done, (off_t)(at + done));

		if (got < 0 && errno != EINTR)
			return strerror(errno);
		done += got < 0 ? 0 : (size_t)got;
		if (!got || (done < needed && file->direct && done % GB_SECTOR))
			return TOO_SHORT;
	}
	/* Another thread may have replaced it during the read. */
	if (gb_fd_get(&file->fd) < 0)
		return GB_CLOSED_BY_PROGRAM;
	if (!file->direct)
		posix_fadvise(fd, (off_t)at, (off_t)size, POSIX_FADV_DONTNEED);
	return NULL;
}

const char *gb_source_read(const struct gb_disk_source *source, size_t at, size_t size,
			   char *buffer, const char **problem)
{
	*problem = read_sectors(source, buffer, round_down(at, GB_SECTOR), at % GB_SECTOR + size);
	return buffer + at % GB_SECTOR;
}

bool gb_source_holds(const struct gb_disk_source *source, size_t at, const void *bytes, size_t size)
{
	char *buffer = malloc(COMPARED);
	bool same = buffer;

	for (size_t done = 0, part; same && done < size; done += part) {
		part = min_size(size - done, COMPARED);
		same = pread(gb_fd_get(&source->buffered), buffer, part, (off_t)(at + done)) ==
			       (ssize_t)part &&
		       !memcmp(buffer, (const char *)bytes + done, part);
	}
	free(buffer);
	return same;
}

/* Linux dates a write before it changes any byte. */
static const char *check_unchanged(const struct gb_disk_source *source)
{
	struct stat now;

	if (fstat(gb_fd_get(&source->buffered), &now))
		return errno == EBADF ? GB_CLOSED_BY_PROGRAM : strerror(errno);
	if (now.st_size != source->size || now.st_mtim.tv_sec != source->modified.tv_sec ||
	    now.st_mtim.tv_nsec != source->modified.tv_nsec)
		return "it has changed while the model was being loaded";
	return NULL;
}

bool gb_source_is_settled(const struct gb_disk_source *source)
{
	return source->modified.tv_sec < time(NULL) - COARSEST_DATE && !check_unchanged(source);
}

const char *gb_source_copy(const struct gb_disk_source *source, size_t at, char *to, size_t size)
{
	int fd = gb_fd_get(&source->buffered);
	const char *problem = NULL, *change;

	for (size_t done = 0; !problem && done < size;) {
		ssize_t got = pread(fd, to + done, size - done, (off_t)(at + done));

		if (got > 0)
			done += (size_t)got;
		else if (!got || errno != EINTR)
			problem = got ? strerror(errno) : TOO_SHORT;
	}
	change = check_unchanged(source);
	return change ? change : problem;
}

void gb_source_forget(const struct gb_disk_source *source, size_t at, size_t size)
{
	posix_fadvise(gb_fd_get(&source->fd), (off_t)at, (off_t)size, POSIX_FADV_DONTNEED);
}
