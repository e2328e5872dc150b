#include "alloc/peers.h"

#include "budget/mempool.h"
#include "memory/region.h"

_Atomic CUcontext gb_primaries[GB_MAX_DEVICES];

unsigned int gb_peer_mask(const struct gb_device *dev)
{
	unsigned int mask = dev->pool_peers;

	for (int i = 0; i < GB_MAX_DEVICES; i++)
		if (dev->peers[i])
			mask |= 1U << i;
	return mask;
}

CUcontext gb_peer_context(const struct gb_device *dev, CUdevice peer)
{
	unsigned int flags;
	int active;

	if (dev->peers[peer] || !(dev->pool_peers >> peer & 1))
		return dev->peers[peer];
	if (gb_cu.cuDevicePrimaryCtxGetState(peer, &flags, &active) || !active)
		return NULL;
	return gb_primaries[peer];
}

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

	pthread_mutex_lock(&gb_core_lock);
	dev = gb_device_current();
	if (dev && ordinal < GB_MAX_DEVICES) {
		dev->peers[ordinal] = peer;
		err = grant_all(dev);
	}
	pthread_mutex_unlock(&gb_core_lock);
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

	pthread_mutex_lock(&gb_core_lock);
	dev = owner_of(pool);
	for (; dev && count; desc++, count--)
		if (desc->flags && desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		    desc->location.id != dev->ordinal && desc->location.id < GB_MAX_DEVICES)
			dev->pool_peers |= 1U << desc->location.id;
	err = dev ? grant_all(dev) : CUDA_SUCCESS;
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

void gb_peer_forget(CUcontext ctx)
{
	gb_for_each_device(dev)
		for (int i = 0; i < GB_MAX_DEVICES; i++)
			if (dev->peers[i] == ctx)
				dev->peers[i] = NULL;
}
