/* The file behind an address of this process. */
#ifndef GB_MAPPED_H
#define GB_MAPPED_H

#include <limits.h>
#include <sys/types.h>

#include "base/util.h"

struct gb_mapped {
	char path[PATH_MAX]; /* which may by now be another file's, or none's */
	ino_t inode;
	size_t at;   /* where in the file the address is */
	size_t size; /* from there to the end of the mapping */
};

/* False unless the mapping is shared and read-only, so that it holds what the file does. */
bool gb_mapped_find(const void *addr, struct gb_mapped *out);

#endif
