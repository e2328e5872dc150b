/* The disk tier: which weights go there, its budget, and the RAM that caches it. */
#ifndef GB_DISK_H
#define GB_DISK_H

#include "memory/region.h"

/* How much it can hold, and how much more; 0 without --disk, or without an adapter. */
size_t gb_disk_budget(void);
size_t gb_disk_room(void);

/* Says, once, why --disk is of no use to this program, if it is not. */
void gb_disk_explain(void);

/* Sends some granules of a new region to disk, if memory cannot hold its layout. */
void gb_disk_choose(struct gb_region *head, uint64_t *ranks);

/* Once the region has its address, and before it loses it. They do nothing for most regions. */
CUresult gb_disk_open(struct gb_region *region);
void gb_disk_close(struct gb_region *region);

/* Frees the VRAM that was held for the fast path's buffers. gb_disk_fit() holds what they lack. */
void gb_disk_release_deposit(const struct gb_device *dev);

/* The RAM that the caches would give back. */
size_t gb_disk_yielding(const struct gb_device *dev);

/* Has them give back @size, or all that they can, unless a capture is open. The gate is open. */
void gb_disk_yield(size_t size);
/* As much as it takes for @dev to have room for @size. */
void gb_disk_yield_for(const struct gb_device *dev, size_t size);

/* Has them hold at most @spare of that; more than now only if @grow. The GPU is drained. */
void gb_disk_fit(struct gb_device *dev, size_t spare, bool grow);

#endif
