/* Copies and memsets done by kernels, which see only addresses and so cross any seam. */
#ifndef GB_MOVE_KERNELS_H
#define GB_MOVE_KERNELS_H

#include "base/kernel.h"

#define GB_MOVE_THREADS 256
#define GB_MOVE_TILE 4096ULL

struct gb_move_side {
	u64 addr;
	u64 pitch, slice; /* from one row, and from one slice, to the next */
};

struct gb_move {
	struct gb_move_side dst, src; /* a source address of 0 means a memset */
	u64 width, rows, slices;
	u32 pattern; /* what every aligned word is set to */
};

GB_KERNEL gb_move(struct gb_move p);

/* A digest of 128 bits. Those of parts add up to that of the whole, however it was shared out. */
struct gb_sum {
	u64 low, high;
};

/* Reads each byte once, so the digest is that of the copy even if the source is being written. */
struct gb_scan {
	u64 src, size; /* both are multiples of 16 */
	u64 dst;       /* for a copy; or 0 */
	u64 sums;      /* for a struct gb_sum from each block; or 0 */
};

GB_KERNEL gb_scan(struct gb_scan p);

#endif
