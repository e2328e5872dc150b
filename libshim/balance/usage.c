/* Only ranks change here, so a wrong guess costs speed and nothing else. */
#include "balance/usage.h"

#include "balance/state.h"
#include "memory/extent.h"

/* Steps for which cells that were read stay hot: a server's sequences take turns. */
#define KV_LINGER 256
/* Moving scratch out and back takes about as long as it saves in so many steps. */
#define SCRATCH_LINGER 32
/* The same for when it is the expert cache that gets the room, which gains much less by it. */
#define SCRATCH_IDLE 512

size_t gb_followed_scratch(struct gb_range *ranges, size_t most)
{
	size_t count = 0;

	gb_lock(&gb_core_lock);
	gb_for_each_device(dev)
		gb_for_each_described(region, dev)
			if (region->followed && !region->layout && count < most)
				ranges[count++] = region->range;
	gb_unlock(&gb_core_lock);
	return count;
}

void gb_step_uses(struct gb_range range, bool sparse)
{
	struct gb_region *region;

	gb_lock(&gb_core_lock);
	region = gb_region_find(range.start);
	if (region && region->followed) {
		size_t offset = range.start - region->range.start;
		struct gb_extent *extent = gb_extent_at(region, offset);

		region->used = true;
		for (; extent < region->extents + region->count; extent++) {
			if (sub_floor(extent->offset, offset) >= range.size)
				break;
			*(sparse && !region->modest ? &extent->warm_until : &extent->hot_until) =
				region->steps + (region->layout ? KV_LINGER : SCRATCH_LINGER);
		}
	}
	gb_unlock(&gb_core_lock);
}

static uint64_t rank_at(const struct gb_extent *extent, uint64_t step)
{
	enum gb_heat was = gb_heat_of(extent->rank);
	bool lately = extent->hot_until && step < extent->hot_until + SCRATCH_IDLE;
	enum gb_heat idle = lately ? GB_HEAT_IDLE_SCRATCH : GB_HEAT_UNUSED_SCRATCH;
	bool hot = step < extent->hot_until;

	if (!extent->region->layout)
		return gb_rank(hot ? GB_HEAT_SCRATCH : idle, (uint32_t)extent->rank);
	if (was != GB_HEAT_KV && was < GB_HEAT_KV_SPARSE)
		return extent->rank;
	if (hot)
		return gb_rerank_kv(extent->rank, GB_HEAT_KV);
	return gb_rerank_kv(extent->rank,
			    step < extent->warm_until ? GB_HEAT_KV_SPARSE : GB_HEAT_KV_TAIL);
}

static void rerank(struct gb_extent *extent, uint64_t step)
{
	uint64_t was = extent->rank;

	extent->rank = rank_at(extent, step);
	if (extent->rank == was)
		return;
	gb_extent_rank(extent);
	if ((extent->backing.tier == &gb_tier_vram) == (extent->rank > was))
		gb_rebalance_soon(extent->region->dev);
}

/*
 * A region counts only the steps that use it. So a draft model's do not cool the main one's, and
 * scratch that no described step uses stays hot.
 */
void gb_step_described(void)
{
	gb_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		gb_for_each_described(region, dev) {
			if (!region->used)
				continue;
			gb_for_each_extent(extent, region)
				rerank(extent, region->steps);
			region->steps++;
			region->used = false;
		}
	}
	gb_unlock(&gb_core_lock);
}
