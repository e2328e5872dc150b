#include "alloc/peers.h"

#include "budget/budget.h"
#include "budget/mempool.h"
#include "memory/region.h"

static CUresult grant_all(struct gb_device *dev)
{
	CUresult err = CUDA_SUCCESS;

	gb_for_each_region(region, dev) {
		gb_for_each_extent(extent, region) {
			struct gb_backing *backing = &extent->backing;

			backing->peers = gb_peer_mask(dev);
			if (!err && backing->tier->grant)
				err = backing->tier->grant(backing,
							   region->range.start + extent->offset);
		}
	}
	return err;
}

CUresult gb_peer_add(CUcontext owner)
{
	CUcontext peer = gb_current_context();
	struct gb_device *dev;
	CUdevice ordinal;
	CUresult err;

	err = gb_cu.cuCtxGetDevice(&ordinal);
	if (!err)
		err = gb_cu.cuCtxPushCurrent_v2(owner);
	if (err)
		return err;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	if (dev && ordinal < GB_MAX_DEVICES) {
		dev->peers[ordinal] = peer;
		err = grant_all(dev);
	}
	gb_unlock(&gb_core_lock);
	gb_pop_context();
	return err;
}

/* A device that the shim has not used yet can own the pool, if that is its default one. */
static struct gb_device *owner_of(CUmemoryPool pool)
{
	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES; ordinal++) {
		struct gb_device *dev = gb_device_get(ordinal);

		if (dev && gb_mempool_find(dev, pool))
			return dev;
	}
	return NULL;
}

CUresult gb_peer_add_to_pool(CUmemoryPool pool, const CUmemAccessDesc *desc, size_t count)
{
	struct gb_device *dev;
	CUresult err;

	gb_lock(&gb_core_lock);
	dev = owner_of(pool);
	for (; dev && count; desc++, count--)
		if (desc->flags && desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		    desc->location.id != dev->ordinal && desc->location.id < GB_MAX_DEVICES)
			dev->pool_peers |= 1U << desc->location.id;
	err = dev ? grant_all(dev) : CUDA_SUCCESS;
	gb_unlock(&gb_core_lock);
	return err;
}

void gb_peer_forget(CUcontext ctx)
{
	gb_for_each_device(dev)
		for (int i = 0; i < GB_MAX_DEVICES; i++)
			if (dev->peers[i] == ctx)
				dev->peers[i] = NULL;
}
