#include "memory/disk.h"

#include <string.h>
#include <unistd.h>

#include "alloc/capacity.h"
#include "balance/rebalance.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/ram.h"
#include "disk/pager.h"
#include "host/diskdir.h"
#include "memory/gate.h"
#include "policy/overflow.h"

/* This fraction of the VRAM budget is left for the KV cache and activations, which come later. */
#define LATER_SHARE 4

/*
 * By device, under gb_core_lock: VRAM that stands in for the buffers through which the disk is
 * read. Those are made at the first launch, and the program could take their room before it.
 */
static struct gb_arena deposits[GB_MAX_DEVICES];

static size_t first_budget(void)
{
	char error[GB_ERROR_MAX];
	int fd = gb_diskdir_open(gb_options.disk, error);

	if (fd < 0) {
		gb_log_limited(1, GB_LOG_ERROR, "%s; going on without it", error);
		return 0;
	}
	close(fd);
	return min_size(gb_options.disk_size, gb_diskdir_free(gb_options.disk));
}

size_t gb_disk_budget(void)
{
	static size_t budget;

	if (!gb_options.disk[0] || !gb_accel_ops)
		return 0;
	/* A directory that was full, or could not be opened, is tried again. */
	if (!budget)
		budget = first_budget();
	return budget;
}

size_t gb_disk_room(void)
{
	size_t left = sub_floor(gb_disk_budget(), gb_stats.disk.now);

	return left ? min_size(left, gb_diskdir_free(gb_options.disk)) : 0;
}

void gb_disk_explain(void)
{
	if (gb_options.disk[0] && !gb_accel_ops)
		gb_notice_once(
			"--disk is not used: only weights that the fast path reads can be on "
			"disk, and %s",
			gb_options.accel == GB_ACCEL_OFF ?
				"--accel is off" :
				"it has no adapter for this program or driver");
}

void gb_disk_choose(struct gb_region *head, uint64_t *ranks)
{
	struct gb_device *dev = head->dev;
	struct gb_overflow_limits limits = { .granule = dev->granule, .disk = gb_disk_room() };
	size_t table = gb_pager_table_size(head->range.size);
	struct gb_overflow overflow;

	if (!limits.disk)
		return;
	limits.memory = sub_floor(gb_allocatable(dev), dev->budget / LATER_SHARE + table);
	limits.ram = sub_floor(gb_ram_room(dev) + gb_disk_yielding(dev), table + dev->granule);
	limits.largest_matrix = gb_accel_ops->largest(head, GB_ROLE_MATRIX);
	limits.largest_experts = gb_accel_ops->largest(head, GB_ROLE_EXPERTS);
	overflow = gb_overflow(head->layout, &limits, ranks, head->range.size / dev->granule);
	if (overflow.bytes)
		head->cache_floor = round_up(table + overflow.floor, dev->granule);
}

static void resize_cache(struct gb_region *region, size_t size)
{
	struct gb_arena *cache = &region->cache;

	gb_gauge_sub(&gb_stats.disk_cache, cache->size);
	if (size > cache->size)
		gb_arena_grow(cache, region->dev, size);
	else
		gb_arena_shrink(cache, size);
	gb_gauge_add(&gb_stats.disk_cache, cache->size);
	if (cache->size >= region->cache_floor)
		gb_pager_set_memory(region->pager, (void *)cache->base, cache->size);
}

/* Whole chunks go, and may come back only if it is to @grow. Returns how much is still lacking. */
static size_t fit_deposit(struct gb_device *dev, const struct gb_region *incoming, bool grow)
{
	struct gb_accel_needs needs = gb_accel_needs(dev, incoming);
	struct gb_arena *deposit = &deposits[dev->ordinal];
	size_t size = sub_floor(needs.required, needs.yielding);

	if (!size)
		gb_arena_release(deposit);
	gb_arena_shrink(deposit, size);
	if (grow)
		gb_arena_grow(deposit, dev, size);
	return sub_floor(size, deposit->size);
}

void gb_disk_release_deposit(const struct gb_device *dev)
{
	gb_arena_release(&deposits[dev->ordinal]);
}

CUresult gb_disk_open(struct gb_region *region)
{
	char error[GB_ERROR_MAX];
	size_t lacking;
	int err = 0;

	if (!region->cache_floor)
		return CUDA_SUCCESS;
	region->pager =
		gb_pager_new(gb_options.disk, region->range.start, region->range.size, error);
	if (!region->pager) {
		gb_error("%s", error);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	gb_for_each_extent(extent, region)
		if (!err && gb_extent_on_disk(extent))
			err = gb_pager_take(region->pager, extent->offset, extent->size);
	if (err) {
		gb_error("--disk: no room for the weights in %s: %s", gb_options.disk,
			 strerror(err));
		return CUDA_ERROR_OUT_OF_MEMORY;
	}

	/* The self-tests need free RAM, and the cache will leave none. */
	gb_ram_usable(region->dev);
	lacking = fit_deposit(region->dev, region, true);
	if (lacking) {
		gb_error("--disk needs %s more VRAM for the buffers through which it is read",
			 GB_SIZE(lacking));
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	region->cache.ram_limit = gb_pager_table_size(region->range.size) + region->range.size;
	resize_cache(region, region->cache_floor);
	if (region->cache.size >= region->cache_floor)
		return CUDA_SUCCESS;
	gb_error("--disk needs %s of RAM from the pool or memfd to read into, and cannot have it",
		 GB_SIZE(region->cache_floor));
	return CUDA_ERROR_OUT_OF_MEMORY;
}

void gb_disk_close(struct gb_region *region)
{
	if (!region->pager)
		return;
	/* First, because it may still be reading ahead into the cache. */
	gb_pager_free(region->pager);
	region->pager = NULL;
	for (size_t i = 0; i < region->cache.count; i++)
		region->cache.chunks[i].orphaned = region->extents[0].backing.orphaned;
	gb_gauge_sub(&gb_stats.disk_cache, region->cache.size);
	gb_arena_release(&region->cache);
	fit_deposit(region->dev, NULL, false);
}

size_t gb_disk_yielding(const struct gb_device *dev)
{
	size_t bytes = 0;

	if (gb_stats.disk_cache.now)
		gb_for_each_region(region, dev)
			bytes += region->cache.size - region->cache_floor;
	return bytes;
}

/* What the cache would hold beyond its floor, were there no limit. */
static size_t useful(const struct gb_region *region)
{
	size_t bytes = gb_pager_table_size(region->range.size);

	if (!region->pager)
		return 0;
	for (size_t i = 0; i < region->count; i++)
		if (gb_extent_on_disk(&region->extents[i]))
			bytes += region->extents[i].size;
	return sub_floor(round_up(bytes, region->dev->granule), region->cache_floor);
}

static void fit_one(struct gb_region *region, double fraction, bool grow)
{
	size_t extra = (size_t)((double)useful(region) * fraction);
	size_t size = region->cache_floor + round_down(extra, region->dev->granule);

	/* Whole chunks go, and the pager must let go of them first. */
	if (size < region->cache.size) {
		size = gb_arena_within(&region->cache, size);
		gb_pager_set_memory(region->pager, (void *)region->cache.base, size);
	} else if (!grow || size == region->cache.size) {
		return;
	}
	if (gb_cu.cuCtxPushCurrent_v2(region->ctx))
		return;
	resize_cache(region, size);
	gb_pop_context();
	gb_info("the cache of the disk holds %s of RAM", GB_SIZE(region->cache.size));
}

void gb_disk_fit(struct gb_device *dev, size_t spare, bool grow)
{
	size_t wanted = 0;

	if (!gb_stats.disk_cache.now)
		return;
	fit_deposit(dev, NULL, true);
	gb_for_each_region(region, dev)
		wanted += useful(region);
	gb_for_each_region(region, dev)
		if (region->pager)
			fit_one(region, spare < wanted ? (double)spare / (double)wanted : 1, grow);
}

void gb_disk_yield(size_t size)
{
	gb_for_each_device(dev) {
		size_t held = size ? gb_disk_yielding(dev) : 0;

		if (!held)
			continue;
		gb_gate_close();
		if (!gb_any_capture_open() && !gb_drain(dev, gb_drain_context))
			gb_disk_fit(dev, sub_floor(held, size), false);
		gb_gate_open();
		size = sub_floor(size, held - gb_disk_yielding(dev));
		/* Whole chunks went, and the request may fail even so. */
		gb_settle_soon();
	}
}

void gb_disk_yield_for(const struct gb_device *dev, size_t size)
{
	if (gb_stats.disk_cache.now)
		gb_disk_yield(sub_floor(size, gb_ram_room(dev)));
}
