/*
 * Copies and memsets in regions. CUDA takes registered extents for host memory: it refuses a copy
 * that runs over the edge of one, makes others block, and fixes the kind of memory in a graph's
 * nodes. These functions make them behave as device memory. They are called inside the gate, with
 * a stream that is explicit, and never take gb_core_lock.
 */
#ifndef GB_TRANSFER_H
#define GB_TRANSFER_H

#include "base/rangemap.h"
#include "cuda/driver.h"

struct gb_side {
	CUdeviceptr addr;    /* of the first byte; 0 for an array */
	size_t pitch, slice; /* from one row, and from one slice, to the next */
	CUarray array;
	size_t x, y, z; /* of the first byte in the array */
};

struct gb_transfer {
	struct gb_side dst, src;
	size_t width, rows, slices; /* a width of 0 for one that is empty or malformed */
	bool batched;	  /* part of a batch, which reads even pageable memory in stream order */
	bool fleeting;	  /* in a batch: the source has to be read before the call returns */
	bool fill;	  /* a memset, with no source */
	uint32_t pattern; /* what it writes to every aligned word */
};

static inline struct gb_transfer gb_linear(struct gb_side dst, struct gb_side src, size_t size)
{
	return (struct gb_transfer){ dst, src, size, .rows = 1, .slices = 1 };
}

/* From the first byte that @t writes to the last. */
struct gb_range gb_transfer_written(const struct gb_transfer *t);

/* False if the caller should give @t to the driver as it is. */
bool gb_transfer_needs_help(const struct gb_transfer *t, CUstream stream);

/*
 * Waits without a limit only where the driver would: for host memory if the call is @blocking, and
 * for pageable memory that it could not copy aside.
 */
CUresult gb_transfer_run(const struct gb_transfer *t, CUstream stream, bool blocking);

/* From a region to the shim's own VRAM, at the full speed of the link. */
CUresult gb_transfer_fetch(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream);

/* A graph's node is about to name these bytes, so the kind of their memory must not change. */
void gb_transfer_note_node(struct gb_range range, CUstream stream);

#endif
