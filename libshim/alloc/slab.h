/*
 * A region takes at least a granule, so small allocations that cannot be native share one. Such a
 * region is a slab: a granule of equal slots, whose size is a power of two. It is placed and moved
 * as a whole, and goes when its last slot has been freed.
 */
#ifndef GB_SLAB_H
#define GB_SLAB_H

#include "alloc/alloc.h"
#include "memory/region.h"

/* Whether a request belongs in a slab, if it has to be in a region. @hint may be NULL. */
bool gb_slab_suits(const struct gb_device *dev, size_t size, const struct gb_hint *hint);

/*
 * Takes a slot of a slab that has one free for the current context. False if none has. What is
 * stream-@ordered outlives that context, and so has slabs of its own.
 */
bool gb_slab_alloc(struct gb_device *dev, size_t size, enum gb_claim claim, bool ordered,
		   CUdeviceptr *addr);

/*
 * Makes a slab of a new region that was placed for one small request, which gets the first slot.
 * Without the memory for that, the region stays that request's alone.
 */
void gb_slab_start(struct gb_region *region, enum gb_claim claim);

/* These are for an address in a slab. The first is false if its slot is free. */
bool gb_slab_describe(const struct gb_region *region, CUdeviceptr addr, struct gb_allocation *out);
/* The last two arguments are those of gb_discard(). */
CUresult gb_slab_free(struct gb_region *region, CUdeviceptr addr, CUcontext user,
		      enum gb_patience patience);

/* Whether @range starts in a slot and runs into the next. Called inside the gate. */
bool gb_slab_is_overrun(struct gb_range range);

/* Before the regions of @ctx are released with it. */
void gb_slabs_forget_context(CUcontext ctx);

#endif
