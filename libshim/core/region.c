#include "core/region.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/stats.h"
#include "core/heat.h"

static struct gb_rangemap regions;

/* Joins granules of equal rank. With no @extents it only counts. */
static size_t cut_extents(const struct gb_device *dev, const uint64_t *ranks, size_t granules,
			  struct gb_extent *extents)
{
	size_t count = 0, most = dev->extent / dev->granule;

	for (size_t first = 0, end; first < granules; first = end, count++) {
		for (end = first + 1; end < granules && end - first < most; end++)
			if (ranks[end] != ranks[first])
				break;
		if (extents)
			extents[count] = (struct gb_extent){
				.offset = first * dev->granule,
				.size = (end - first) * dev->granule,
				.rank = ranks[first],
			};
	}
	return count;
}

struct gb_region *gb_region_new(struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	static uint64_t last_id;
	size_t granules = round_up(size, dev->granule) / dev->granule;
	uint64_t *ranks = malloc(granules * sizeof(*ranks));
	struct gb_region *region;
	size_t count;

	if (!ranks)
		return NULL;
	if (hint && hint->layout)
		gb_rank_granules(hint->layout, dev->budget, dev->granule, ranks, granules);
	else
		for (size_t i = 0; i < granules; i++)
			ranks[i] = hint ? gb_rank(GB_HEAT_SCRATCH, 0) :
					  gb_rank_unknown(size, dev->budget);

	count = cut_extents(dev, ranks, granules, NULL);
	region = calloc(1, sizeof(*region) + count * sizeof(region->extents[0]));
	if (region) {
		region->range.size = granules * dev->granule;
		region->size = size;
		region->id = ++last_id;
		region->dev = dev;
		region->ctx = gb_current_context();
		region->layout = hint ? hint->layout : NULL;
		region->count = cut_extents(dev, ranks, granules, region->extents);
	}
	free(ranks);
	return region;
}

static CUresult back_extent(struct gb_region *region, struct gb_extent *extent)
{
	struct gb_device *dev = region->dev;
	CUdeviceptr addr = region->range.start + extent->offset;
	CUresult err;

	err = gb_back(dev, &extent->backing, extent->wants_vram ? &gb_tier_vram : dev->ram_tier,
		      addr, extent->size);
	/* Another program took the memory, or a capture kept colder extents from moving out. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		err = gb_back(dev, &extent->backing,
			      extent->wants_vram ? dev->ram_tier : &gb_tier_vram, addr,
			      extent->size);
	return err;
}

static void unplace(struct gb_region *region)
{
	gb_for_each_extent(extent, region)
		if (extent->backing.tier)
			gb_unback(region->dev, &extent->backing,
				  region->range.start + extent->offset);
	gb_cu.cuMemAddressFree(region->range.start, region->range.size);
}

CUresult gb_region_place(struct gb_region *region)
{
	struct gb_device *dev = region->dev;
	CUdeviceptr addr;
	CUresult err;

	err = gb_cu.cuMemAddressReserve(&addr, region->range.size, dev->granule, 0, 0);
	if (err)
		return err;
	region->range.start = addr;

	for (size_t i = 0; !err && i < region->count; i++)
		err = back_extent(region, &region->extents[i]);
	if (!err && !gb_rangemap_add(&regions, &region->range))
		err = CUDA_ERROR_OUT_OF_MEMORY;
	if (err) {
		unplace(region);
		return err;
	}
	region->next = dev->regions;
	dev->regions = region;
	return CUDA_SUCCESS;
}

void gb_region_release(struct gb_region *region)
{
	struct gb_region **link = &region->dev->regions;

	while (*link != region)
		link = &(*link)->next;
	*link = region->next;
	gb_rangemap_remove(&regions, &region->range);
	unplace(region);
	free(region->layout);
	free(region);
}

struct gb_region *gb_region_find(CUdeviceptr addr)
{
	struct gb_range *range = gb_rangemap_find(&regions, addr, 1);

	return range ? container_of(range, struct gb_region, range) : NULL;
}

bool gb_region_spilled(const struct gb_region *region, size_t offset, size_t size)
{
	size_t low = 0, high = region->count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (region->extents[middle].offset <= offset)
			low = middle;
		else
			high = middle;
	}
	for (; low < region->count && region->extents[low].offset < offset + size; low++)
		if (region->extents[low].backing.tier != &gb_tier_vram)
			return true;
	return false;
}

/* Leaves @to holding a copy of the extent, charged but not mapped. */
static CUresult duplicate(struct gb_region *region, const struct gb_extent *extent,
			  const struct gb_tier *tier, struct gb_backing *to)
{
	struct gb_device *dev = region->dev;
	CUdeviceptr window;
	CUresult err, drained;

	err = gb_cu.cuMemAddressReserve(&window, extent->size, dev->granule, 0, 0);
	if (err)
		return err;
	err = gb_back(dev, to, tier, window, extent->size);
	if (err)
		goto free_window;

	err = gb_cu.cuMemcpyDtoD_v2(window, region->range.start + extent->offset, extent->size);
	drained = gb_cu.cuCtxSynchronize();
	if (!err)
		err = drained;
	if (!err)
		err = tier->unmap(to, window);
	if (err)
		gb_unback(dev, to, window);
free_window:
	gb_cu.cuMemAddressFree(window, extent->size);
	return err;
}

static CUresult remap(const struct gb_backing *from, const struct gb_backing *to, CUdeviceptr addr)
{
	CUresult err = from->tier->unmap(from, addr);

	if (err)
		return err;
	err = to->tier->map(to, addr);
	/* With nothing mapped, the next access faults, which is better than reading other data. */
	if (err && from->tier->map(from, addr))
		gb_error("the driver refused to map moved memory (CUDA error %d); it is lost", err);
	return err;
}

CUresult gb_extent_move(struct gb_region *region, struct gb_extent *extent,
			const struct gb_tier *tier)
{
	struct gb_backing copy, unused;
	CUresult err = duplicate(region, extent, tier, &copy);

	if (err)
		return err;
	err = remap(&extent->backing, &copy, region->range.start + extent->offset);
	unused = err ? copy : extent->backing;
	if (!err) {
		extent->backing = copy;
		gb_stats.moved_bytes += extent->size;
	}
	gb_uncharge(region->dev, unused.tier, unused.size);
	unused.tier->destroy(&unused);
	return err;
}
