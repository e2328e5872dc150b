#include "balance/recall.h"

#include <stdlib.h>

#include "balance/holdings.h"
#include "balance/reserve.h"
#include "balance/state.h"
#include "base/log.h"
#include "base/size.h"
#include "budget/accounts.h"
#include "cuda/captures.h"
#include "disk/pager.h"
#include "memory/extent.h"

/* It is read in place, and seldom enough for the adapter not to know the kernel. */
#define RECALLED_RANK gb_rank(GB_HEAT_WEIGHTS, UINT32_MAX)

struct gb_range gb_disk_named(CUdeviceptr word, bool alone)
{
	const struct gb_region *region = word ? gb_region_find(word) : NULL;
	const struct gb_tensor *tensor;
	struct gb_range range;

	if (!region || !region->pager)
		return (struct gb_range){ 0 };
	range = region->range;

	/* Without an owner, the tensors are not where the layout has them. */
	if (region->owner) {
		size_t offset = word - range.start;

		tensor = gb_tensor_at(region->layout, offset);
		if (!tensor || !gb_word_names(tensor, offset - tensor->offset, alone))
			return (struct gb_range){ 0 };
		range = (struct gb_range){ range.start + tensor->offset,
					   tensor->size + GB_OVERRUN };
	}
	if (!gb_region_on_disk(region, range.start - region->range.start, range.size))
		range.size = 0;
	return range;
}

struct gb_range gb_disk_first(void)
{
	gb_for_each_device(dev)
		gb_for_each_described(region, dev)
			if (region->pager && gb_region_on_disk(region, 0, region->range.size))
				return region->range;
	return (struct gb_range){ 0 };
}

static bool is_wanted(const struct gb_region *region, const struct gb_extent *extent,
		      struct gb_range range)
{
	return gb_extent_on_disk(extent) &&
	       gb_ranges_overlap(range, (struct gb_range){ region->range.start + extent->offset,
							   extent->size });
}

static bool make_room(struct gb_region *region, struct gb_range range)
{
	struct gb_need need = { .rank = RECALLED_RANK };

	gb_for_each_extent(extent, region)
		need.size += is_wanted(region, extent, range) ? extent->size : 0;
	return !need.size || gb_reserve(region->dev, need);
}

static CUresult fill(const struct gb_region *region, const struct gb_extent *extent)
{
	void *bytes = malloc(extent->size);
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (bytes) {
		gb_pager_read(region->pager, extent->offset, bytes, extent->size);
		err = gb_cu.cuMemcpyHtoD_v2(region->range.start + extent->offset, bytes,
					    extent->size);
	}
	free(bytes);
	return err ? err : gb_cu.cuCtxSynchronize();
}

/* In a pause. A graph that reads it through the pager will now read it where it is. */
static CUresult recall_extent(struct gb_region *region, struct gb_extent *extent)
{
	struct gb_extent fresh = { .region = region,
				   .offset = extent->offset,
				   .size = extent->size,
				   .rank = RECALLED_RANK };
	CUdeviceptr addr = region->range.start + extent->offset;
	CUresult err = gb_extent_back(&fresh, GB_RAM);

	if (err)
		return err;
	err = fill(region, extent);
	if (err) {
		gb_unback(region->dev, &fresh.backing, addr);
		return err;
	}
	gb_pager_give_up(region->pager, extent->offset, extent->size);
	gb_unback(region->dev, &extent->backing, addr);
	extent->backing = fresh.backing;
	extent->rank = fresh.rank;
	gb_extent_rank(extent);
	return CUDA_SUCCESS;
}

static CUresult recall(struct gb_region *region, struct gb_range range)
{
	struct gb_device *dev = region->dev;
	CUresult err =
		make_room(region, range) ? gb_pause(dev, GB_AT_LENGTH) : CUDA_ERROR_OUT_OF_MEMORY;

	if (!err) {
		gb_for_each_extent(extent, region)
			if (!err && is_wanted(region, extent, range))
				err = recall_extent(region, extent);
		gb_unpause();
	}
	gb_holdings_changed(dev);
	gb_rebalance_soon(dev);
	return gb_any_capture_open() && err ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : err;
}

static const char *obstacle(CUresult err)
{
	if (err == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
		return "they cannot be brought into memory while a graph is being captured";
	if (err == CUDA_ERROR_NOT_READY)
		return "the GPU did not come to rest for them to be brought into memory";
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return "there is no memory to bring them into; raise --ram";
	return "the driver failed to bring them into memory";
}

CUresult gb_recall(struct gb_range range, const char *kernel)
{
	CUresult err = CUDA_SUCCESS;
	struct gb_region *region;

	gb_lock(&gb_core_lock);
	region = gb_region_find(range.start);
	/* A pause would release one that has been freed, under this function. */
	if (region && region->freed)
		err = CUDA_ERROR_INVALID_VALUE;
	else if (region && region->pager)
		err = gb_region_enter(region);
	if (region && region->pager && !err) {
		err = recall(region, range);
		gb_pop_context();
	}
	gb_unlock(&gb_core_lock);

	if (!err)
		gb_notice_once(
			"weights that a kernel reads in place have left the disk for memory: "
			"%.60s",
			kernel);
	else
		gb_error("the kernel %.60s reads %s of weights in place, which are on disk, and %s",
			 kernel, GB_SIZE(range.size), obstacle(err));
	return err;
}
