#include "balance/preload.h"

#include "balance/plan.h"
#include "budget/gate.h"
#include "budget/shrinker.h"
#include "disk/pager.h"
#include "memory/disk_transfer.h"
#include "memory/pause.h"
#include "memory/upload.h"

/* An engine that does not map its file uploads a MiB at a time, and each growth takes a pause. */
#define LEAST_EXTENTS 4

static void grow(struct gb_region *region, const struct gb_transfer *t, size_t bytes)
{
	struct gb_device *dev = region->dev;
	size_t held = gb_yielding(dev, GB_CACHE_RAM), before = region->cache.size;
	struct gb_plan plan;

	gb_plan_make(&plan, dev, NULL, true);
	if (before == region->cache_floor)
		gb_evict_end_of_source(t, plan.spare_ram);
	if (plan.spare_ram > held)
		gb_shrinker_resize(dev, GB_CACHE_RAM, min_size(plan.spare_ram, held + bytes), true);
	region->cache_is_full = region->cache.size <= before;
}

/* The pause comes first, as it may release the region, if the program has freed that. */
static void pause_and_grow(struct gb_device *dev, const struct gb_transfer *t, size_t bytes)
{
	struct gb_region *region;

	if (gb_pause(dev, GB_IF_CONVENIENT))
		return;
	region = gb_region_find(t->dst.addr);
	if (region && !gb_region_enter(region)) {
		grow(region, t, bytes);
		gb_pop_context();
	}
	gb_unpause();
}

void gb_make_room_to_preload(const struct gb_transfer *t)
{
	struct gb_range range = gb_transfer_written(t);
	const struct gb_region *region;
	size_t lacking = 0;

	if (range.size < GB_PAGE || !gb_region_find(range.start) || gb_gate_is_held())
		return;
	gb_lock(&gb_core_lock);
	region = gb_region_find(range.start);
	if (gb_disk_touched(range) && !region->cache_is_full)
		lacking = gb_pager_lacks(region->pager, range.size + GB_PAGE);
	if (lacking)
		pause_and_grow(region->dev, t, lacking + LEAST_EXTENTS * region->dev->extent);
	gb_unlock(&gb_core_lock);
}
