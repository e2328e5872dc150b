#include "memory/disk.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "budget/shrinker.h"
#include "disk/pager.h"
#include "host/diskdir.h"
#include "memory/extent.h"
#include "policy/overflow.h"

/*
 * At least this fraction of the VRAM budget is left for the KV cache and activations, which come
 * later.
 */
#define LATER_SHARE 4

size_t (*gb_largest_staged)(const struct gb_region *region, enum gb_role role);
void (*gb_find_origins)(struct gb_layout *layout);

static size_t counted_file, expected_later;

void gb_disk_count_file(size_t size, size_t later)
{
	counted_file = size;
	expected_later = later;
}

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

	if (!gb_largest_staged)
		return 0;
	if (!gb_options.disk[0])
		return counted_file;
	/* A directory that was full, or could not be opened, is tried again. */
	if (!budget)
		budget = first_budget();
	return budget;
}

size_t gb_disk_room(void)
{
	size_t left = sub_floor(gb_disk_budget(), gb_accounts.disk.now);

	return left && gb_options.disk[0] ? min_size(left, gb_diskdir_free(gb_options.disk)) : left;
}

void gb_disk_explain(void)
{
	if (gb_options.disk[0] && !gb_largest_staged)
		gb_notice_once(
			"--disk is not used: only weights that the fast path reads can be on "
			"disk, and %s",
			gb_options.accel == GB_ACCEL_OFF ?
				"--accel is off" :
				"it has no adapter for this program or driver");
}

static void resize_cache(struct gb_region *region, size_t size)
{
	struct gb_arena *cache = &region->cache;

	gb_gauge_sub(&gb_accounts.disk_cache, cache->size);
	if (size > cache->size)
		gb_arena_grow(cache, region->dev, size);
	else
		gb_arena_shrink(cache, size);
	gb_gauge_add(&gb_accounts.disk_cache, cache->size);
	if (cache->size >= region->cache_floor)
		gb_pager_set_memory(region->pager, (void *)cache->base, cache->size);
}

/* Returns 0 or an errno. */
static int fill_store(struct gb_region *region)
{
	const struct gb_layout *layout = region->layout;
	int err = 0;

	gb_for_each_extent(extent, region)
		if (!err && gb_extent_on_disk(extent))
			err = gb_pager_take(region->pager, extent->offset, extent->size);
	for (const struct gb_tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
		if (!err && t->origin.at && gb_region_on_disk(region, t->offset, t->size))
			err = gb_pager_expect(region->pager,
					      (struct gb_range){ t->offset, t->size }, t->origin.fd,
					      t->origin.at);
	return err;
}

static CUresult open_file(struct gb_region *region)
{
	char error[GB_ERROR_MAX];
	int err;

	if (!region->cache_floor)
		return CUDA_SUCCESS;
	region->pager =
		gb_pager_new(gb_options.disk, region->range.start, region->range.size, error);
	if (!region->pager) {
		gb_error("%s", error);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	err = fill_store(region);
	if (err && gb_options.disk[0])
		gb_error("--disk: no room for the weights in %s: %s", gb_options.disk,
			 strerror(err));
	else if (err)
		gb_error("cannot read weights from the model's file: %s", strerror(err));
	if (err)
		return CUDA_ERROR_OUT_OF_MEMORY;

	/* The self-tests need free RAM, and the cache will leave none. */
	gb_ram_usable(region->dev, GB_AT_LENGTH);
	region->cache.ram_limit = gb_pager_table_size(region->range.size) + region->range.size;
	resize_cache(region, region->cache_floor);
	if (region->cache.size >= region->cache_floor)
		return CUDA_SUCCESS;
	gb_error("weights on disk need %s of RAM from the pool or memfd, and cannot have it",
		 GB_SIZE(region->cache_floor));
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static void close_file(struct gb_region *region)
{
	if (!region->pager)
		return;
	/* First, because it may still be reading ahead into the cache. */
	gb_pager_free(region->pager);
	region->pager = NULL;
	for (size_t i = 0; i < region->cache.count; i++)
		region->cache.chunks[i].orphaned = region->extents[0].backing.orphaned;
	gb_gauge_sub(&gb_accounts.disk_cache, region->cache.size);
	gb_arena_release(&region->cache);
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

/*
 * Of the chunks beyond the floor. They go from the end, so one of the pool's holds back the rest.
 */
static size_t pooled(const struct gb_region *region)
{
	const struct gb_arena *cache = &region->cache;
	size_t size = cache->size;

	for (size_t i = cache->count; i-- && cache->chunks[i].tier != &gb_tier_pool;)
		size -= cache->chunks[i].size;
	return sub_floor(size, region->cache_floor);
}

static struct gb_demand count_caches(struct gb_device *dev, const struct gb_region *incoming)
{
	struct gb_demand demand = { .required = incoming ? incoming->cache_floor : 0 };

	gb_for_each_described(region, dev) {
		size_t extra = region->cache.size - region->cache_floor;

		demand.yielding += extra;
		demand.wanted += sub_floor(useful(region), extra);
		demand.pooled += pooled(region);
	}
	return demand;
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
	if (gb_region_enter(region))
		return;
	resize_cache(region, size);
	gb_pop_context();
	gb_info("the cache of the disk holds %s of RAM", GB_SIZE(region->cache.size));
}

static void resize_caches(struct gb_device *dev, size_t spare, bool grow)
{
	size_t wanted = 0;

	gb_for_each_described(region, dev)
		wanted += useful(region);
	gb_for_each_described(region, dev)
		if (region->pager)
			fit_one(region, spare < wanted ? (double)spare / (double)wanted : 1, grow);
}

static const struct gb_shrinker shrinker = {
	.count = count_caches,
	.resize = resize_caches,
	.admit = open_file,
	.forget = close_file,
};

/* How much of a region of @size may go. */
static size_t allowance(struct gb_device *dev, size_t size)
{
	if (gb_options.disk[0])
		return gb_disk_room();
	if (!gb_largest_staged || (!counted_file && size <= gb_allocatable(dev)))
		return 0;
	return sub_floor(gb_options.disk_size, gb_accounts.disk.now);
}

/* A second model, such as a draft, is itself part of what was expected. */
static size_t left_for_later(const struct gb_device *dev)
{
	return max_size(dev->budget / LATER_SHARE, gb_accounts.disk.now ? 0 : expected_later);
}

void gb_disk_choose(struct gb_region *head, uint64_t *ranks)
{
	struct gb_device *dev = head->dev;
	struct gb_overflow_limits limits = { .granule = dev->granule,
					     .disk = allowance(dev, head->range.size),
					     .needs_origin = !gb_options.disk[0] };
	size_t table = gb_pager_table_size(head->range.size);
	struct gb_overflow overflow;

	if (!limits.disk)
		return;
	gb_shrinkers[GB_CACHE_RAM] = &shrinker;
	limits.memory = sub_floor(gb_allocatable(dev), left_for_later(dev) + table);
	if (head->range.size <= limits.memory)
		return;
	if (gb_find_origins)
		gb_find_origins(head->layout);
	limits.ram =
		sub_floor(gb_ram_room(dev) + gb_yielding(dev, GB_CACHE_RAM), table + dev->granule);
	limits.largest_matrix = gb_largest_staged(head, GB_ROLE_MATRIX);
	limits.largest_experts = gb_largest_staged(head, GB_ROLE_EXPERTS);
	overflow = gb_overflow(head->layout, &limits, ranks, head->range.size / dev->granule);
	if (overflow.bytes)
		head->cache_floor = round_up(table + overflow.floor, dev->granule);
}
