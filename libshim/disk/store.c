#include "disk/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/stats.h"
#include "disk/digest.h"
#include "disk/paging.h"
#include "host/diskdir.h"
#include "host/mapped.h"

/* Less is not worth a search of the process's mappings. */
#define SMALLEST_EXCERPT (64 * KiB)
/* What has been written leaves the page cache this often, as RAM is short. */
#define FLUSH_EVERY (256 * MiB)

/* What one checksum covers. As the pager reads whole pages, next to nothing is read in vain. */
#define BLOCK ((size_t)GB_PAGE)

/* Bytes of a model file as they were uploaded. Constant, and freed with the last of its excerpts.
 */
struct upload {
	const struct gb_store_file *file;
	size_t at;	   /* in the file */
	size_t start, end; /* in the store */
	size_t excerpts;
	uint64_t digests[]; /* of its part of each block of the store that it touches */
};

/* The part of an upload that has not been written over since. */
struct excerpt {
	struct gb_range range;
	struct upload *upload;
};

static struct excerpt *first_excerpt(const struct gb_store *store, size_t offset, size_t size)
{
	struct gb_range *range = gb_rangemap_first(&store->excerpts, offset, offset + size);

	return range ? container_of(range, struct excerpt, range) : NULL;
}

static void drop_excerpt(struct gb_store *store, struct excerpt *excerpt)
{
	gb_rangemap_remove(&store->excerpts, &excerpt->range);
	if (!--excerpt->upload->excerpts)
		free(excerpt->upload);
	free(excerpt);
}

/* Some file systems have no direct I/O, and some accept the flag and then refuse the reads. */
static void try_direct(struct gb_store_file *file)
{
	void *sector = aligned_alloc(GB_SECTOR, GB_SECTOR);
	int fd = file->fd.number;

	file->direct = sector && !fcntl(fd, F_SETFL, O_DIRECT) &&
		       pread(fd, sector, GB_SECTOR, GB_SECTOR) >= 0;
	if (!file->direct)
		fcntl(fd, F_SETFL, 0);
	free(sector);
}

bool gb_store_open(struct gb_store *store, const char *dir, char error[GB_ERROR_MAX])
{
	int fd = gb_diskdir_open(dir, error);
	char path[32];

	*store = (struct gb_store){ 0 };
	if (fd < 0)
		return false;
	if (!gb_fd_keep(&store->fd, fd)) {
		snprintf(error, GB_ERROR_MAX, "--disk: cannot use a file in %.300s: %s", dir,
			 strerror(errno));
		return false;
	}
	/* Writes are not aligned, so direct reads need a description of the file of their own. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", store->fd.number);
	if (gb_fd_keep(&store->spill.fd, open(path, O_RDONLY | O_CLOEXEC)))
		try_direct(&store->spill);
	else
		store->spill.fd = store->fd;
	return true;
}

void gb_store_close(struct gb_store *store)
{
	for (struct excerpt *one; (one = first_excerpt(store, 0, SIZE_MAX));)
		drop_excerpt(store, one);
	for (struct gb_store_file *file; (file = store->models); free(file)) {
		store->models = file->next;
		gb_fd_close(&file->fd);
		free(file->name);
	}
	if (store->spill.fd.number != store->fd.number)
		gb_fd_close(&store->spill.fd);
	gb_fd_close(&store->fd);
}

int gb_store_reserve(struct gb_store *store, size_t offset, size_t size)
{
	off_t end = (off_t)(offset + size);
	int fd = gb_fd_get(&store->fd), err;
	struct stat file;

	if (!gb_file_may_reach(offset + size))
		return EFBIG;
	do
		err = fallocate(fd, 0, (off_t)offset, (off_t)size) ? errno : 0;
	while (err == EINTR);
	if (err != EOPNOTSUPP)
		return err;
	return fstat(fd, &file) || (file.st_size < end && ftruncate(fd, end)) ? errno : 0;
}

static bool add_excerpt(struct gb_store *store, struct excerpt excerpt)
{
	struct excerpt *copy = malloc(sizeof(*copy));

	if (copy) {
		*copy = excerpt;
		if (gb_rangemap_add(&store->excerpts, &copy->range)) {
			copy->upload->excerpts++;
			return true;
		}
	}
	free(copy);
	return false;
}

/* Leaves these bytes to the spill file. False if there was no memory, and then none has changed. */
static bool cut_excerpts(struct gb_store *store, size_t offset, size_t size)
{
	size_t end = offset + size;

	for (struct excerpt *one; (one = first_excerpt(store, offset, size));) {
		struct excerpt whole = *one;
		size_t start = whole.range.start, before = sub_floor(offset, start);
		struct excerpt after = { { end, sub_floor(start + whole.range.size, end) },
					 whole.upload };

		/* A range that shrinks keeps its place in the map. */
		if (before) {
			one->range.size = before;
			if (after.range.size && !add_excerpt(store, after)) {
				*one = whole;
				return false;
			}
		} else if (after.range.size) {
			*one = after;
		} else {
			drop_excerpt(store, one);
		}
	}
	return true;
}

static bool is_file(const struct gb_store_file *file, const struct stat *named)
{
	return file->fd.device == named->st_dev && file->fd.inode == named->st_ino &&
	       gb_fd_get(&file->fd) >= 0;
}

/* By the inode alone: on btrfs and overlayfs, a mapping shows another device than stat does. */
static const struct gb_store_file *model_file(struct gb_store *store,
					      const struct gb_mapped *mapped, size_t size)
{
	struct gb_store_file *file;
	struct stat named;

	if (stat(mapped->path, &named) || !S_ISREG(named.st_mode) ||
	    named.st_ino != mapped->inode || mapped->at + size > (size_t)named.st_size)
		return NULL;
	for (file = store->models; file; file = file->next)
		if (is_file(file, &named))
			return file;

	file = calloc(1, sizeof(*file));
	if (!file)
		return NULL;
	file->name = strdup(mapped->path);
	if (file->name && gb_fd_keep(&file->fd, open(mapped->path, O_RDONLY | O_CLOEXEC))) {
		if (is_file(file, &named)) {
			try_direct(file);
			file->next = store->models;
			return store->models = file;
		}
		gb_fd_close(&file->fd);
	}
	free(file->name);
	free(file);
	return NULL;
}

/* Where the part of @upload ends that shares a checksum with the byte at @offset. */
static size_t block_end(const struct upload *upload, size_t offset)
{
	return min_size(round_down(offset, BLOCK) + BLOCK, upload->end);
}

static size_t block_index(const struct upload *upload, size_t offset)
{
	return offset / BLOCK - upload->start / BLOCK;
}

static struct upload *new_upload(const struct upload *head, const char *data)
{
	size_t blocks = block_index(head, head->end - 1) + 1;
	struct upload *upload = malloc(sizeof(*head) + blocks * sizeof(upload->digests[0]));

	if (!upload)
		return NULL;
	*upload = *head;
	for (size_t from = head->start; from < head->end; from = block_end(upload, from))
		upload->digests[block_index(upload, from)] =
			gb_digest(data + (from - head->start), block_end(upload, from) - from);
	return upload;
}

/* Returns how many of the first bytes will be read from the file that @data is mapped from. */
static size_t refer(struct gb_store *store, size_t offset, const void *data, size_t size)
{
	size_t hole = round_up(offset, GB_SECTOR);
	const struct gb_store_file *file;
	struct gb_mapped mapped;
	struct upload *upload;

	if (size < SMALLEST_EXCERPT || !gb_mapped_find(data, &mapped))
		return 0;
	size = min_size(size, mapped.size);
	file = size >= SMALLEST_EXCERPT ? model_file(store, &mapped, size) : NULL;
	if (!file)
		return 0;
	upload = new_upload(&(struct upload){ file, mapped.at, offset, offset + size, 0 }, data);
	if (!upload || !add_excerpt(store, (struct excerpt){ { offset, size }, upload })) {
		free(upload);
		return 0;
	}
	(void)fallocate(gb_fd_get(&store->fd), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			(off_t)hole, (off_t)round_down(offset + size - hole, GB_SECTOR));
	return size;
}

int gb_store_flush(struct gb_store *store)
{
	int fd;

	if (!store->unflushed)
		return 0;
	fd = gb_fd_get(&store->fd);
	if (fdatasync(fd))
		return errno;
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	store->unflushed = 0;
	return 0;
}

static int spill(struct gb_store *store, size_t offset, const char *data, size_t size)
{
	while (size) {
		int fd = gb_fd_get(&store->fd);
		ssize_t done = pwrite(fd, data, min_size(size, FLUSH_EVERY), (off_t)offset);

		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return done ? errno : ENOSPC;
		/* So that the disk writes while the program reads on. */
		if ((size_t)done >= GB_READ_SIZE)
			sync_file_range(fd, (off_t)offset, done, SYNC_FILE_RANGE_WRITE);
		gb_stats.disk_written += (size_t)done;
		store->unflushed += (size_t)done;
		offset += (size_t)done;
		data += done;
		size -= (size_t)done;
		if (store->unflushed >= FLUSH_EVERY && gb_store_flush(store))
			return errno;
	}
	return 0;
}

int gb_store_write(struct gb_store *store, size_t offset, const void *data, size_t size)
{
	size_t done = 0, part;

	if (!cut_excerpts(store, offset, size))
		return ENOMEM;
	while ((part = refer(store, offset + done, (const char *)data + done, size - done)))
		done += part;
	return spill(store, offset + done, (const char *)data + done, size - done);
}

/* Returns NULL, or what went wrong. */
static const char *read_sectors(const struct gb_store_file *file, char *buffer, size_t at,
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
			return "it ends too soon";
	}
	/* Another thread may have replaced it during the read. */
	if (gb_fd_get(&file->fd) < 0)
		return GB_CLOSED_BY_PROGRAM;
	if (!file->direct)
		posix_fadvise(fd, (off_t)at, (off_t)size, POSIX_FADV_DONTNEED);
	return NULL;
}

/* These two return where the bytes are in @buffer, and set @problem if they are not to be used. */
static const char *read_bytes(const struct gb_store_file *file, size_t at, size_t size,
			      char *buffer, const char **problem)
{
	*problem = read_sectors(file, buffer, round_down(at, GB_SECTOR), at % GB_SECTOR + size);
	return buffer + at % GB_SECTOR;
}

/* Reads the whole blocks that the bytes are in, because only those can be checked. */
static const char *read_upload(const struct upload *upload, size_t offset, size_t size,
			       char *buffer, const char **problem)
{
	size_t start = max_size(round_down(offset, BLOCK), upload->start);
	size_t end = block_end(upload, offset + size - 1);
	const char *bytes = read_bytes(upload->file, upload->at + (start - upload->start),
				       end - start, buffer, problem);

	for (size_t from = start; !*problem && from < end; from = block_end(upload, from))
		if (gb_digest(bytes + (from - start), block_end(upload, from) - from) !=
		    upload->digests[block_index(upload, from)])
			*problem = "it has changed since the model was loaded";
	return bytes + (offset - start);
}

const void *gb_store_read(const struct gb_store *store, size_t offset, size_t *size, void *buffer,
			  char error[GB_ERROR_MAX])
{
	const struct excerpt *next = first_excerpt(store, offset, *size);
	const char *name = "the spill file", *problem, *bytes;

	*size = min_size(*size, GB_READ_SIZE - offset % BLOCK);
	if (next && next->range.start <= offset) {
		name = next->upload->file->name;
		*size = min_size(*size, next->range.start + next->range.size - offset);
		bytes = read_upload(next->upload, offset, *size, buffer, &problem);
	} else {
		*size = next ? min_size(*size, next->range.start - offset) : *size;
		bytes = read_bytes(&store->spill, offset, *size, buffer, &problem);
	}
	if (problem) {
		snprintf(error, GB_ERROR_MAX, "cannot read weights from %.300s: %s", name, problem);
		return NULL;
	}
	gb_stats.disk_read += *size;
	return bytes;
}
