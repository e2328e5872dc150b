#include "disk/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/crew.h"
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
/* With no directory, the spill file is in RAM, and is meant for the padding between tensors. */
#define MOST_IN_RAM (64 * MiB)

/* What one checksum covers. As the pager reads whole pages, next to nothing is read in vain. */
#define BLOCK ((size_t)GB_PAGE)

/*
 * Bytes of a model file as they were uploaded. Constant, and freed with the last of its excerpts.
 */
struct upload {
	const struct gb_disk_source *file;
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

/* A tensor that is expected to be uploaded from a model file. */
struct origin {
	struct gb_range range;
	const struct gb_disk_source *file;
	size_t at;     /* in the file */
	bool unmapped; /* it comes through a buffer, in so many pieces that a search is too slow */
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

bool gb_store_open(struct gb_store *store, const char *dir, char error[GB_ERROR_MAX])
{
	int fd = *dir ? gb_diskdir_open(dir, error) : memfd_create("greenboost-spill", MFD_CLOEXEC);
	char path[32];

	*store = (struct gb_store){ .in_ram = !*dir };
	if (fd < 0 && *dir)
		return false;
	if (!gb_fd_keep(&store->fd, fd)) {
		snprintf(error, GB_ERROR_MAX, "cannot keep a file for weights in %.300s: %s",
			 *dir ? dir : "RAM", strerror(errno));
		return false;
	}
	/* Writes are not aligned, so direct reads need a description of the file of their own. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", store->fd.number);
	if (store->in_ram || !gb_source_open(&store->spill, path))
		store->spill.fd = store->fd;
	return true;
}

void gb_store_close(struct gb_store *store)
{
	for (struct excerpt *one; (one = first_excerpt(store, 0, SIZE_MAX));)
		drop_excerpt(store, one);
	for (struct gb_range *range; (range = gb_rangemap_next(&store->origins, 0));) {
		gb_rangemap_remove(&store->origins, range);
		free(container_of(range, struct origin, range));
	}
	gb_sources_close(&store->models);
	if (store->spill.fd.number != store->fd.number)
		gb_fd_close(&store->spill.fd);
	gb_fd_close(&store->fd);
}

int gb_store_expect(struct gb_store *store, struct gb_range tensor, int fd, size_t at)
{
	struct origin *origin = malloc(sizeof(*origin));
	struct stat named;
	char path[32];

	if (!origin)
		return ENOMEM;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	*origin = (struct origin){ tensor, NULL, at, false };
	errno = EBADF;
	if (!fstat(fd, &named))
		origin->file = gb_source_find(&store->models, path, &named);
	if (origin->file && gb_rangemap_add(&store->origins, &origin->range))
		return 0;
	free(origin);
	/* A spill file can take what the model's file was to hold. */
	return store->in_ram ? errno : 0;
}

int gb_store_reserve(struct gb_store *store, size_t offset, size_t size)
{
	off_t end = (off_t)(offset + size);
	int fd = gb_fd_get(&store->fd);
	struct stat file;

	if (!gb_file_may_reach(offset + size))
		return EFBIG;
	if (!store->in_ram) {
		if (!TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)offset, (off_t)size)))
			return 0;
		if (errno != EOPNOTSUPP)
			return errno;
	}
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

/* Where the part of @upload ends that shares a checksum with the byte at @offset. */
static size_t block_end(const struct upload *upload, size_t offset)
{
	return min_size(round_down(offset, BLOCK) + BLOCK, upload->end);
}

static size_t block_index(const struct upload *upload, size_t offset)
{
	return offset / BLOCK - upload->start / BLOCK;
}

struct summing {
	struct upload *upload;
	const char *data;
};

/* Sums the blocks that start in one piece of the upload. */
static void sum_piece(void *data, size_t before, size_t size)
{
	const struct summing *job = data;
	struct upload *upload = job->upload;
	size_t from = before ? round_up(upload->start + before, BLOCK) : upload->start;

	for (; from < upload->start + before + size; from = block_end(upload, from))
		upload->digests[block_index(upload, from)] = gb_digest(
			job->data + (from - upload->start), block_end(upload, from) - from);
}

static struct upload *new_upload(const struct upload *head, const char *data)
{
	size_t blocks = block_index(head, head->end - 1) + 1;
	struct upload *upload = malloc(sizeof(*head) + blocks * sizeof(upload->digests[0]));

	if (!upload)
		return NULL;
	*upload = *head;
	gb_crew_share(sum_piece, &(struct summing){ upload, data }, head->end - head->start,
		      GB_CREW_PIECE);
	return upload;
}

/* Has @head, whose bytes are @data, read from its file. Returns its size, or 0 on failure. */
static size_t refer(struct gb_store *store, const struct upload *head, const void *data)
{
	size_t size = head->end - head->start, hole = round_up(head->start, GB_SECTOR);
	struct upload *upload = new_upload(head, data);

	if (!upload || !add_excerpt(store, (struct excerpt){ { head->start, size }, upload })) {
		free(upload);
		return 0;
	}
	if (!store->in_ram)
		(void)fallocate(gb_fd_get(&store->fd), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				(off_t)hole,
				(off_t)round_down(sub_floor(head->end, hole), GB_SECTOR));
	return size;
}

static size_t refer_to_mapping(struct gb_store *store, size_t offset, const void *data, size_t size)
{
	const struct gb_disk_source *file;
	struct gb_mapped mapped;

	if (size < SMALLEST_EXCERPT || !gb_mapped_find(data, &mapped))
		return 0;
	size = min_size(size, mapped.size);
	file = size < SMALLEST_EXCERPT ? NULL : gb_source_behind(&store->models, &mapped, size);
	if (!file)
		return 0;
	return refer(store, &(struct upload){ file, mapped.at, offset, offset + size, 0 }, data);
}

/*
 * The engine has just read these bytes, so the comparison most often finds them in the page cache.
 */
static size_t refer_to_origin(struct gb_store *store, const struct origin *origin, size_t offset,
			      const void *data, size_t size)
{
	size_t before = offset - origin->range.start;

	size = min_size(size, origin->range.size - before);
	if (!gb_source_holds(origin->file, origin->at + before, data, size))
		return 0;
	/*
	 * From the start, because the kernel drops only those of its large pages that are all in.
	 */
	gb_source_forget(origin->file, origin->at, before + size);
	return refer(
		store,
		&(struct upload){ origin->file, origin->at + before, offset, offset + size, 0 },
		data);
}

/* Returns how many of the first bytes will be read from a model file. */
static size_t refer_to_model(struct gb_store *store, size_t offset, const void *data, size_t size)
{
	struct gb_range *range = gb_rangemap_find(&store->origins, offset, 1);
	struct origin *origin = range ? container_of(range, struct origin, range) : NULL;
	size_t done = origin && origin->unmapped ? 0 : refer_to_mapping(store, offset, data, size);

	if (done || !origin)
		return done;
	origin->unmapped |= size >= SMALLEST_EXCERPT;
	return refer_to_origin(store, origin, offset, data, size);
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
	if (store->in_ram && size > MOST_IN_RAM - store->spilled)
		return ENOSPC;
	store->spilled += size;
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
		gb_stats.disk_written += store->in_ram ? 0 : (size_t)done;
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
	const char *bytes = data;

	if (!cut_excerpts(store, offset, size))
		return ENOMEM;
	while (size) {
		size_t part = refer_to_model(store, offset, bytes, size);

		if (!part) {
			/* What follows may be the next tensor. */
			const struct gb_range *next =
				gb_rangemap_first(&store->origins, offset, offset + size);
			int err;

			part = next && next->start > offset ? next->start - offset : size;
			err = spill(store, offset, bytes, part);
			if (err)
				return err;
		}
		offset += part;
		bytes += part;
		size -= part;
	}
	return 0;
}

/* Reads the whole blocks that the bytes are in, because only those can be checked. */
static const char *read_upload(const struct upload *upload, size_t offset, size_t size,
			       char *buffer, const char **problem)
{
	size_t start = max_size(round_down(offset, BLOCK), upload->start);
	size_t end = block_end(upload, offset + size - 1);
	const char *bytes = gb_source_read(upload->file, upload->at + (start - upload->start),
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
		bytes = gb_source_read(&store->spill, offset, *size, buffer, &problem);
	}
	if (problem) {
		snprintf(error, GB_ERROR_MAX, "cannot read weights from %.300s: %s", name, problem);
		return NULL;
	}
	gb_stats.disk_read += *size;
	return bytes;
}
