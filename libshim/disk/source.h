/* A file that weights are read from: past the page cache, where the file system allows that. */
#ifndef GB_SOURCE_H
#define GB_SOURCE_H

#include <sys/stat.h>

#include "disk/fd.h"
#include "host/mapped.h"

/* Direct I/O wants buffers, offsets and sizes in multiples of this. */
#define GB_SECTOR (4 * KiB)

#define GB_CLOSED_BY_PROGRAM "the program has closed its descriptor"

struct gb_disk_source {
	struct gb_disk_source *next;
	struct gb_fd fd; /* for reading */
	bool direct;	 /* or else through the page cache */

	/* Only a model's has these. */
	char *name;
	struct gb_fd buffered;
	off_t size; /* when it was opened */
	struct timespec modified;
};

/* Opens @path again for reading, with a description of its own. */
bool gb_source_open(struct gb_disk_source *source, const char *path);

/* The one in @list for the file at @path, which is @named; it is added if need be. Or NULL. */
const struct gb_disk_source *gb_source_find(struct gb_disk_source **list, const char *path,
					    const struct stat *named);
/* The same for the file that holds the first @size bytes of @mapped. */
const struct gb_disk_source *gb_source_behind(struct gb_disk_source **list,
					      const struct gb_mapped *mapped, size_t size);
void gb_sources_close(struct gb_disk_source **list);

/*
 * @buffer is aligned, and has room for a sector more at each end. Returns where the bytes are in
 * it, and sets @problem to NULL or to why they are not to be used.
 */
const char *gb_source_read(const struct gb_disk_source *source, size_t at, size_t size,
			   char *buffer, const char **problem);

/* Whether a model's file has these very bytes at @at. They are read through the page cache. */
bool gb_source_holds(const struct gb_disk_source *source, size_t at, const void *bytes,
		     size_t size);

/* Whether a model's file is as it was opened, and so old that any write would change its date. */
bool gb_source_is_settled(const struct gb_disk_source *source);

/*
 * Reads from such a file through the page cache. Returns NULL, or why the bytes may not be those
 * that it had when it was opened.
 */
const char *gb_source_copy(const struct gb_disk_source *source, size_t at, char *to, size_t size);

/* Drops these bytes from the page cache, but for those that some process has mapped. */
void gb_source_forget(const struct gb_disk_source *source, size_t at, size_t size);

#endif
