#include "balance/afterwards.h"

#include <stdlib.h>

#include "balance/state.h"
#include "base/log.h"
#include "memory/extent.h"

/* Extents cannot be cut again, so each gets the rank of its hottest granule. */
static void rerank(struct gb_region *region, const uint64_t *ranks)
{
	size_t granule = region->dev->granule;

	gb_for_each_extent(extent, region) {
		extent->rank = UINT64_MAX;
		for (size_t at = extent->offset; at < extent->offset + extent->size; at += granule)
			if (ranks[at / granule] < extent->rank)
				extent->rank = ranks[at / granule];
		gb_extent_rank(extent);
	}
}

static bool describe(struct gb_region *region, struct gb_layout *layout)
{
	struct gb_device *dev = region->dev;
	size_t granules = region->range.size / dev->granule;
	uint64_t *ranks = malloc(granules * sizeof(*ranks));

	if (!ranks || gb_pause(dev, GB_IF_CONVENIENT)) {
		free(ranks);
		return false;
	}
	gb_rank_granules(layout, dev->budget, dev->granule, ranks, granules);
	region->layout = layout;
	region->trust = GB_TRUST_WEIGHTS;
	region->followed = false;
	rerank(region, ranks);
	gb_unpause();
	gb_rebalance_soon(dev);
	gb_debug("the memory at %#llx holds %zu tensors of weights",
		 (unsigned long long)region->range.start, layout->count);
	free(ranks);
	return true;
}

bool gb_describe_afterwards(uint64_t addr, struct gb_layout *layout)
{
	struct gb_region *region;
	bool done;

	gb_lock(&gb_core_lock);
	region = gb_region_find(addr);
	done = region && region->range.start == addr && region->followed && !region->layout &&
	       !region->freed && describe(region, layout);
	gb_unlock(&gb_core_lock);
	return done;
}
