/* Sizes as people write and read them. */
#ifndef GB_SIZE_H
#define GB_SIZE_H

#include "base/util.h"

/* Larger than any machine's memory, and small enough that sums of sizes cannot overflow. */
#define GB_SIZE_LIMIT ((size_t)1 << 50)

/*
 * Accepts "12G", "12GB", "12GiB", "12 gb", "11.5G" and "0"; units are binary. A bare "12" is
 * refused, because nobody means 12 bytes. Does not depend on the locale.
 */
bool gb_parse_size(const char *text, size_t *size);

/* In bytes a second. */
#define GB_SPEED_LEAST ((size_t)1e7)
#define GB_SPEED_LIMIT ((size_t)1e14)

/* Accepts "12", "12.5GB/s" and "12 gb/s", which are decimal as a link's are. Not "12Gb/s". */
bool gb_parse_speed(const char *text, size_t *speed);

struct gb_size_text {
	char text[32];
};

struct gb_size_text gb_format_size(size_t size);

/* "11.5 GiB", valid to the end of the calling statement. */
#define GB_SIZE(size) (gb_format_size(size).text)

#endif
