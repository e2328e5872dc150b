/*
 * All staging comes down to this: ranges of spilled memory are copied into a buffer in VRAM, where
 * they keep their distances and their alignment, so that a kernel needs only another pointer.
 * Matrices, experts, the cells of attention and a library call's inputs differ in their ranges, and
 * in how long a copy stays true.
 */
#ifndef GB_RANGES_H
#define GB_RANGES_H

#include "cuda/driver.h"

/* A copy keeps its address modulo this, as engines choose a kernel, and its rounding, by that. */
#define GB_STAGE_ALIGNMENT 256

struct gb_ranges {
	CUdeviceptr start;
	size_t size, stride, count;
	size_t span;		/* from @start; no range is copied beyond it */
	const uint32_t *chosen; /* a bit for each that is to be copied, or NULL for all */
};

static inline struct gb_ranges gb_one_range(CUdeviceptr start, size_t size)
{
	return (struct gb_ranges){ .start = start, .size = size, .count = 1, .span = size };
}

/* Where the copy of the byte at @source goes, if it is to be the first in @buffer. */
static inline CUdeviceptr gb_copy_address(CUdeviceptr buffer, CUdeviceptr source)
{
	return buffer + source % GB_STAGE_ALIGNMENT;
}

/* Queues the copies, with that of the first byte at @copy. Called inside the gate. */
CUresult gb_stage_ranges(CUdeviceptr copy, struct gb_ranges ranges, CUstream stream);

#endif
