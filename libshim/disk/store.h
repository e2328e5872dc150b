/*
 * The master copy of a region's weights on disk, by their offset in the region. Bytes that came
 * from a model file are read from that, and the rest from a spill file.
 *
 * Anyone may change a model file, and its size and times need not show that. So each read of one is
 * compared with a checksum of what was uploaded.
 *
 * Reads may run side by side. The caller keeps every other call apart from them and each other.
 */
#ifndef GB_STORE_H
#define GB_STORE_H

#include "base/options.h"
#include "base/rangemap.h"
#include "disk/source.h"

/* The most that one read gives, and the buffer that it takes. */
#define GB_READ_SIZE (512 * KiB)
#define GB_READ_BUFFER (GB_READ_SIZE + GB_SECTOR)

struct gb_store {
	struct gb_fd fd; /* of the spill file, for writing */
	struct gb_disk_source spill, *models;
	struct gb_rangemap excerpts; /* what is in @models */
	struct gb_rangemap origins;  /* what is expected to be */
	bool in_ram;		     /* the spill file is, and so takes only a little */
	size_t spilled, unflushed;
};

/* @dir is for the spill file, and may be empty. On failure nothing is left to close. */
bool gb_store_open(struct gb_store *store, const char *dir, char error[GB_ERROR_MAX]);
void gb_store_close(struct gb_store *store);

/* The bytes of @tensor will come from @at in the program's file @fd. Returns 0 or an errno. */
int gb_store_expect(struct gb_store *store, struct gb_range tensor, int fd, size_t at);

/*
 * These three return 0 or an errno, which is EBADF if the program has closed the spill file. Only
 * what is reserved may be written or read.
 */
int gb_store_reserve(struct gb_store *store, size_t offset, size_t size);
int gb_store_write(struct gb_store *store, size_t offset, const void *data, size_t size);
/* Between writes and reads. It reports the writes that have failed since they returned. */
int gb_store_flush(struct gb_store *store);

/*
 * Reads at least one byte into @buffer, which is aligned, and returns where they are; @size
 * becomes how many. Or returns NULL, and says why in @error.
 */
const void *gb_store_read(const struct gb_store *store, size_t offset, size_t *size, void *buffer,
			  char error[GB_ERROR_MAX]);

#endif
