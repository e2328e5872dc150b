/* A checksum, fast enough for every read of the disk. It finds accidents, and is no defence. */
#ifndef GB_DIGEST_H
#define GB_DIGEST_H

#include "base/util.h"

uint64_t gb_digest(const void *data, size_t size);

#endif
