#include "balance/recall.h"

#include <stdlib.h>

#include "balance/rebalance.h"
#include "base/log.h"
#include "base/size.h"
#include "disk/pager.h"
#include "memory/gate.h"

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
		gb_for_each_region(region, dev)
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
	struct gb_region *claim;
	size_t size = 0;
	bool made;

	gb_for_each_extent(extent, region)
		size += is_wanted(region, extent, range) ? extent->size : 0;
	if (!size)
		return true;
	claim = gb_region_new(region->dev, size, NULL);
	if (!claim)
		return false;
	gb_for_each_extent(extent, claim)
		extent->rank = RECALLED_RANK;
	made = gb_make_room(claim, false);
	free(claim);
	return made;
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

/* The gate is closed. A graph that reads it through the pager will now read it where it is. */
static CUresult recall_extent(struct gb_region *region, struct gb_extent *extent)
{
	struct gb_extent fresh = { .offset = extent->offset,
				   .size = extent->size,
				   .rank = RECALLED_RANK };
	CUdeviceptr addr = region->range.start + extent->offset;
	CUresult err = gb_extent_back(region, &fresh);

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
	return CUDA_SUCCESS;
}

static CUresult recall(struct gb_region *region, struct gb_range range)
{
	CUresult err = make_room(region, range) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;

	gb_gate_close();
	if (gb_any_capture_open())
		err = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	gb_for_each_extent(extent, region)
		if (!err && is_wanted(region, extent, range))
			err = recall_extent(region, extent);
	gb_gate_open();
	gb_holdings_changed(region->dev);
	gb_settle_soon();
	return err;
}

static const char *obstacle(CUresult err)
{
	if (err == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
		return "they cannot be brought into memory while a graph is being captured";
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return "there is no memory to bring them into; raise --ram";
	return "the driver failed to bring them into memory";
}

CUresult gb_recall(struct gb_range range, const char *kernel)
{
	CUresult err = CUDA_SUCCESS;
	struct gb_region *region;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(range.start);
	if (region && region->pager)
		err = gb_cu.cuCtxPushCurrent_v2(region->ctx);
	if (region && region->pager && !err) {
		err = recall(region, range);
		gb_pop_context();
	}
	pthread_mutex_unlock(&gb_core_lock);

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
