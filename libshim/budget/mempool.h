/*
 * The driver's pools for stream-ordered allocation. A pool keeps freed memory for reuse, so what
 * is charged is all that it has reserved, by the driver's own figures.
 */
#ifndef GB_MEMPOOL_H
#define GB_MEMPOOL_H

#include "budget/device.h"

struct gb_mempool {
	struct gb_mempool *next;
	CUmemoryPool handle;
	size_t reserved, idle;
	/* It can be exported, or has a limit of its own, so no region can stand in for it. */
	bool special;
};

/* NULL without the memory to list it, and then the pool is left to the driver. */
struct gb_mempool *gb_mempool_add(struct gb_device *dev, CUmemoryPool handle, bool special);
/* False unless it was one of @dev's. */
bool gb_mempool_remove(struct gb_device *dev, CUmemoryPool handle);

/* NULL unless the pool holds @dev's VRAM. With no @handle, the device's current pool. */
struct gb_mempool *gb_mempool_find(struct gb_device *dev, CUmemoryPool handle);

/* The VRAM that a pool may add for an allocation of @size. */
size_t gb_mempool_growth(const struct gb_device *dev, size_t size);

/* A pool shrinks by itself when the program synchronises, so its figures are asked for anew. */
void gb_mempool_recount(struct gb_device *dev, struct gb_mempool *pool);
void gb_mempools_recount(struct gb_device *dev);

#endif
