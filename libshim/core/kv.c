/* Only ranks change here, so a wrong guess costs speed and nothing else. */
#include "core/kv.h"

#include "core/heat.h"
#include "core/rebalance.h"

/* Steps for which what was read stays hot. A server's sequences take turns, and moving is slow. */
#define LINGER 256

void gb_kv_reads(struct gb_range range, bool sparse)
{
	struct gb_region *region;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(range.start);
	if (region && region->has_tail) {
		size_t offset = range.start - region->range.start;
		struct gb_extent *extent = gb_extent_at(region, offset);

		region->read = true;
		for (; extent < region->extents + region->count; extent++) {
			if (sub_floor(extent->offset, offset) >= range.size)
				break;
			*(sparse ? &extent->warm_until : &extent->hot_until) =
				region->steps + LINGER;
		}
	}
	pthread_mutex_unlock(&gb_core_lock);
}

static void rerank(struct gb_extent *extent, uint64_t step)
{
	enum gb_heat was = gb_heat_of(extent->rank), now = GB_HEAT_KV_TAIL;

	if (was != GB_HEAT_KV && was < GB_HEAT_KV_SPARSE)
		return;
	if (step < extent->hot_until)
		now = GB_HEAT_KV;
	else if (step < extent->warm_until)
		now = GB_HEAT_KV_SPARSE;
	if (now == was)
		return;

	extent->rank = gb_rerank_kv(extent->rank, now);
	if ((extent->backing.tier == &gb_tier_vram) == (now > was))
		gb_settle_soon();
}

/* A cache counts only its own steps: a draft model's do not cool the main one's. */
void gb_kv_step(void)
{
	pthread_mutex_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		gb_for_each_region(region, dev) {
			if (!region->read)
				continue;
			gb_for_each_extent(extent, region)
				rerank(extent, region->steps);
			region->steps++;
			region->read = false;
		}
	}
	pthread_mutex_unlock(&gb_core_lock);
}
