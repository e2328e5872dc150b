#include "memory/heirs.h"

#include "base/log.h"
#include "cuda/contexts.h"

atomic_bool gb_any_orphans;

static bool is_on(CUcontext ctx, const struct gb_device *dev)
{
	CUdevice ordinal;
	CUresult err;

	if (!ctx || gb_cu.cuCtxPushCurrent_v2(ctx))
		return false;
	err = gb_cu.cuCtxGetDevice(&ordinal);
	gb_pop_context();
	return !err && ordinal == dev->ordinal;
}

static CUcontext find_heir(const struct gb_device *dev, CUcontext ending)
{
	CUcontext primary = gb_active_primary(dev->ordinal);

	if (primary && primary != ending)
		return primary;
	for (size_t i = 0; i < GB_MAX_CONTEXTS; i++)
		if (gb_context_at(i) != ending && is_on(gb_context_at(i), dev))
			return gb_context_at(i);
	return NULL;
}

static bool is_registered(const struct gb_region *region)
{
	for (size_t i = 0; i < region->count; i++)
		if (region->extents[i].backing.tier->registered)
			return true;
	return false;
}

/* Nothing is using it: this is in a pause, or its registration has gone with its context. */
static void register_again(struct gb_extent *extent, CUcontext heir)
{
	CUdeviceptr addr = extent->region->range.start + extent->offset;
	struct gb_backing *backing = &extent->backing;
	bool pushed = !gb_region_enter(extent->region);
	CUresult err = backing->tier->unmap(backing, addr);

	if (pushed)
		gb_pop_context();
	if (!err)
		err = gb_cu.cuCtxPushCurrent_v2(heir);
	if (!err) {
		err = backing->tier->map(backing, addr);
		gb_pop_context();
	}
	backing->orphaned = err;
	if (err)
		gb_error("the driver refused to map memory that has outlived its context "
			 "(CUDA error %d); it is lost",
			 err);
}

static void pass_on(struct gb_region *region, CUcontext heir)
{
	CUstreamCaptureMode mode;

	if (!gb_device_add_use(region->dev, heir))
		return;
	mode = gb_relax_capture_mode();
	gb_for_each_extent(extent, region)
		if (extent->backing.tier->registered)
			register_again(extent, heir);
	gb_restore_capture_mode(mode);
	gb_device_drop_use(region->dev, region->ctx);
	region->ctx = heir;
}

/* Other memory is mapped for the whole GPU, and loses nothing while it is an orphan. */
static bool needs_heir_first(const struct gb_region *region, CUcontext ending)
{
	return region->outlives && !region->freed && region->ctx == ending && is_registered(region);
}

static bool any_needs_heir_first(const struct gb_device *dev, CUcontext ending)
{
	gb_for_each_region(region, dev)
		if (needs_heir_first(region, ending))
			return true;
	return false;
}

/* Another context's kernels would fault between the end of a registration and the next. */
void gb_bequeath(CUcontext ctx)
{
	gb_for_each_device(dev) {
		CUcontext heir = ctx && any_needs_heir_first(dev, ctx) ? find_heir(dev, ctx) : NULL;

		if (!heir || gb_pause(dev, GB_AT_LENGTH))
			continue;
		gb_for_each_region(region, dev)
			if (needs_heir_first(region, ctx))
				pass_on(region, heir);
		gb_unpause();
	}
}

void gb_orphan(CUcontext lost)
{
	gb_assert_held(GB_RANK_GATE);
	gb_for_each_device(dev) {
		gb_for_each_region(region, dev) {
			if (!region->outlives || region->ctx != lost)
				continue;
			gb_for_each_extent(extent, region)
				extent->backing.orphaned = true;
			/* Drains go on waiting for every context, as any of them can copy it. */
			gb_device_add_use(dev, NULL);
			gb_device_drop_use(dev, lost);
			region->ctx = NULL;
			gb_any_orphans = true;
		}
	}
}

void gb_adopt(CUcontext heir)
{
	bool left = false;

	gb_assert_held(GB_RANK_CORE);
	gb_for_each_device(dev) {
		CUcontext ctx = heir ? heir : find_heir(dev, NULL);
		bool suits = is_on(ctx, dev);

		gb_for_each_region(region, dev) {
			if (suits && !region->ctx)
				pass_on(region, ctx);
			left |= !region->ctx;
		}
	}
	gb_any_orphans = left;
}
