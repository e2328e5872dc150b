#include "core/peers.h"

#include "core/region.h"

unsigned int gb_peer_mask(const struct gb_device *dev)
{
	unsigned int mask = 0;

	for (int i = 0; i < GB_MAX_DEVICES; i++)
		if (dev->peers[i])
			mask |= 1U << i;
	return mask;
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

void gb_peer_forget(CUcontext ctx)
{
	gb_for_each_device(dev)
		for (int i = 0; i < GB_MAX_DEVICES; i++)
			if (dev->peers[i] == ctx)
				dev->peers[i] = NULL;
}
