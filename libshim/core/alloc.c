#include "core/alloc.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/size.h"
#include "core/capacity.h"
#include "core/ram.h"
#include "core/rebalance.h"

/* The driver packs small allocations into shared granules, at this alignment. */
#define NATIVE_ALIGN 512

/* An allocation that the driver made itself. */
struct native {
	struct gb_range range;
	size_t charge;
	struct gb_device *dev;
	CUcontext ctx;
};

static struct gb_rangemap natives;

static size_t native_charge(const struct gb_device *dev, size_t size)
{
	return round_up(size, size > dev->granule / 2 ? dev->granule : NATIVE_ALIGN);
}

/* For one that is no longer in the map. */
static void drop_native(struct native *native)
{
	native->dev->native -= native->charge;
	gb_uncharge(native->dev, &gb_tier_vram, native->charge);
	gb_holdings_changed(native->dev);
	free(native);
}

static void remove_native(struct gb_range *range)
{
	gb_rangemap_remove(&natives, range);
	drop_native(container_of(range, struct native, range));
}

static CUresult alloc_native(struct gb_device *dev, CUdeviceptr *addr, size_t size)
{
	struct native *native = malloc(sizeof(*native));
	CUresult err = native ? gb_cu.cuMemAlloc_v2(addr, size) : CUDA_ERROR_OUT_OF_MEMORY;
	struct gb_range *stale;

	if (err) {
		free(native);
		return err;
	}

	/* The address was in use before, and was freed by a call that is not hooked. */
	while ((stale = gb_rangemap_find(&natives, *addr, size)))
		remove_native(stale);

	*native = (struct native){
		{ *addr, size }, native_charge(dev, size), dev, gb_current_context()
	};
	if (!gb_rangemap_add(&natives, &native->range)) {
		gb_cu.cuMemFree_v2(*addr);
		free(native);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	dev->native += native->charge;
	gb_charge(dev, &gb_tier_vram, native->charge);
	return CUDA_SUCCESS;
}

/* The slow path: plans for the request, which may displace colder memory or spill itself. */
static CUresult alloc_planned(struct gb_device *dev, CUdeviceptr *addr, size_t size,
			      struct gb_hint *hint)
{
	struct gb_region *region = gb_region_new(dev, size, hint);
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (!region || !gb_make_room(region, size <= dev->granule))
		goto discard;

	/* Native memory cannot move, so what an adapter has described is always a region. */
	if (!region->layout && !gb_region_wants_ram(region) &&
	    gb_vram_has_room(dev, native_charge(dev, size))) {
		err = alloc_native(dev, addr, size);
		if (err != CUDA_ERROR_OUT_OF_MEMORY)
			goto discard;
	}

	err = gb_region_place(region);
	if (err)
		goto discard;
	*addr = region->range.start;
	if (hint && hint->layout) {
		hint->layout = NULL;
		hint->addr = *addr;
	}
	return CUDA_SUCCESS;

discard:
	free(region);
	return err;
}

static CUresult alloc_on(struct gb_device *dev, CUdeviceptr *addr, size_t size,
			 struct gb_hint *hint)
{
	bool small = size <= dev->granule;
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (!small || !dev->vram)
		gb_device_refresh(dev);

	/* An absurd size is refused before anything is sized by it. */
	if (size <= dev->budget + gb_ram_budget()) {
		size_t wanted = native_charge(dev, size) + (small ? 0 : dev->reserve);

		if (!(hint && hint->layout) && gb_vram_has_room(dev, wanted))
			err = alloc_native(dev, addr, size);
		if (err == CUDA_ERROR_OUT_OF_MEMORY)
			err = alloc_planned(dev, addr, size, hint);
	}

	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_refuse(dev, size);
	else if (!err)
		gb_debug("allocated %s at %#llx", GB_SIZE(size), *addr);
	gb_holdings_changed(dev);
	return err;
}

CUresult gb_alloc(CUdeviceptr *addr, size_t size, struct gb_hint *hint)
{
	struct gb_device *dev;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	dev = addr && size ? gb_device_current() : NULL;
	err = dev ? alloc_on(dev, addr, size, hint) : gb_cu.cuMemAlloc_v2(addr, size);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

/* Drops the lock while the driver works, because cuMemFree waits for the GPU. */
static CUresult free_native(CUdeviceptr addr)
{
	struct gb_range *range = gb_rangemap_find(&natives, addr, 1);
	CUresult err;

	if (range && range->start != addr)
		range = NULL;
	/* Out of the map first: another thread may be given this address at once. */
	if (range)
		gb_rangemap_remove(&natives, range);

	pthread_mutex_unlock(&gb_core_lock);
	err = gb_cu.cuMemFree_v2(addr);
	pthread_mutex_lock(&gb_core_lock);

	if (range && !(err && gb_rangemap_add(&natives, range)))
		drop_native(container_of(range, struct native, range));
	return err;
}

CUresult gb_free(CUdeviceptr addr)
{
	struct gb_region *region;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (!region)
		err = free_native(addr);
	else if (region->range.start != addr || region->freed)
		err = CUDA_ERROR_INVALID_VALUE;
	else
		err = gb_retire(region);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

void gb_forget_context(CUcontext ctx)
{
	struct gb_range *range;

	pthread_mutex_lock(&gb_core_lock);
	for (uint64_t at = 0; (range = gb_rangemap_next(&natives, at));) {
		at = range->start + range->size;
		if (container_of(range, struct native, range)->ctx == ctx)
			remove_native(range);
	}
	gb_retire_context(ctx);
	pthread_mutex_unlock(&gb_core_lock);
}

bool gb_describe(CUdeviceptr addr, struct gb_allocation *out)
{
	struct gb_region *region;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (region)
		*out = (struct gb_allocation){ region->range.start, region->size, region->id,
					       region->ctx, region->dev->ordinal };
	pthread_mutex_unlock(&gb_core_lock);
	return region;
}

void gb_set_owner(CUdeviceptr addr, const void *owner)
{
	struct gb_region *region;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (region)
		region->owner = owner;
	pthread_mutex_unlock(&gb_core_lock);
}

void gb_certify_weights(const void *owner)
{
	pthread_mutex_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		gb_for_each_region(region, dev) {
			if (owner && region->owner == owner && !region->freed) {
				region->trust = GB_TRUST_WEIGHTS;
				gb_settle_soon();
			}
		}
	}
	pthread_mutex_unlock(&gb_core_lock);
}
