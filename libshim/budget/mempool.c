#include "budget/mempool.h"

#include <stdlib.h>

#include "budget/accounts.h"
#include "budget/shrinker.h"

static struct gb_mempool **link_to(struct gb_device *dev, CUmemoryPool handle)
{
	struct gb_mempool **link = &dev->mempools;

	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	return link;
}

static struct gb_demand count_idle(struct gb_device *dev, const struct gb_region *incoming)
{
	(void)incoming;
	return (struct gb_demand){ .yielding = dev->idle };
}

/* A pool lets go only of memory whose free the host has seen to be complete. */
static void trim(struct gb_device *dev, size_t spare, bool grow)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();

	(void)spare;
	(void)grow;
	for (struct gb_mempool *pool = dev->mempools; pool; pool = pool->next)
		if (pool->idle)
			gb_cu.cuMemPoolTrimTo(pool->handle, 0);
	gb_restore_capture_mode(mode);
	gb_mempools_recount(dev);
}

struct gb_mempool *gb_mempool_add(struct gb_device *dev, CUmemoryPool handle, bool special)
{
	static const struct gb_shrinker shrinker = { .count = count_idle, .resize = trim };
	struct gb_mempool *pool = malloc(sizeof(*pool));

	if (pool) {
		*pool = (struct gb_mempool){ dev->mempools, handle, .special = special };
		dev->mempools = pool;
		gb_shrinkers[GB_IDLE_VRAM] = &shrinker;
	}
	return pool;
}

static void set_figures(struct gb_device *dev, struct gb_mempool *pool, size_t reserved,
			size_t idle)
{
	gb_uncharge_native(dev, sub_floor(pool->reserved, reserved));
	gb_charge_native(dev, sub_floor(reserved, pool->reserved));
	dev->idle += idle - pool->idle;
	pool->reserved = reserved;
	pool->idle = idle;
}

bool gb_mempool_remove(struct gb_device *dev, CUmemoryPool handle)
{
	struct gb_mempool **link = link_to(dev, handle), *pool = *link;

	if (!pool)
		return false;
	set_figures(dev, pool, 0, 0);
	*link = pool->next;
	free(pool);
	return true;
}

/* The driver counts calls on pools as unsafe, so each of the shim's own would break a capture. */
struct gb_mempool *gb_mempool_find(struct gb_device *dev, CUmemoryPool handle)
{
	struct gb_mempool *pool = NULL;
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	CUmemoryPool preset;

	if (handle || !gb_cu.cuDeviceGetMemPool(&handle, dev->ordinal))
		pool = *link_to(dev, handle);
	if (!pool && !gb_cu.cuDeviceGetDefaultMemPool(&preset, dev->ordinal) && handle == preset)
		pool = gb_mempool_add(dev, handle, false);
	gb_restore_capture_mode(mode);
	return pool;
}

/* The driver's step is 32 MiB. Counting on that would leave a tiny card's pool no room at all. */
size_t gb_mempool_growth(const struct gb_device *dev, size_t size)
{
	return round_up(size, round_up(min_size(32 * MiB, dev->slack / 4), dev->granule));
}

void gb_mempool_recount(struct gb_device *dev, struct gb_mempool *pool)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	cuuint64_t reserved, used;

	if (!gb_cu.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
					 &reserved) &&
	    !gb_cu.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used))
		set_figures(dev, pool, reserved, sub_floor(reserved, used));
	gb_restore_capture_mode(mode);
}

void gb_mempools_recount(struct gb_device *dev)
{
	for (struct gb_mempool *pool = dev->mempools; pool; pool = pool->next)
		gb_mempool_recount(dev, pool);
}
