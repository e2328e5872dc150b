/* A copy or a memset done by a kernel, which sees only addresses and so crosses any seam. */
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

#endif
