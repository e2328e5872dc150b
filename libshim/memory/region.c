#include "memory/region.h"

#include <stdlib.h>

#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/shrinker.h"
#include "budget/spares.h"
#include "memory/disk.h"
#include "memory/extent.h"
#include "memory/late.h"
#include "memory/tensors.h"
#include "policy/sizes.h"
#include "status/publish.h"

/* Changed under both locks. A region is added with the gate open, so its readers need one too. */
static struct gb_rangemap regions;
static struct gb_lock regions_lock = GB_LOCK_INIT(GB_RANK_LEAF);
/* Under gb_core_lock. */
static struct gb_rangemap paged;

atomic_size_t gb_paged_regions;

uint64_t gb_new_id(void)
{
	static uint64_t last;

	gb_assert_held(GB_RANK_CORE);
	return ++last;
}

/* Joins granules of equal rank. With no @region it only counts. */
static size_t cut_extents(const struct gb_region *head, const uint64_t *ranks, size_t granules,
			  struct gb_region *region)
{
	const struct gb_device *dev = head->dev;
	/* What a lender may waste is reckoned in ordinary extents. */
	size_t times = head->paged && !dev->loan_count ? GB_PAGED_EXTENTS : 1;
	size_t count = 0, most = dev->extent / dev->granule * times;

	for (size_t first = 0, end; first < granules; first = end, count++) {
		for (end = first + 1; end < granules && end - first < most; end++)
			if (ranks[end] != ranks[first])
				break;
		if (region)
			region->extents[count] = (struct gb_extent){
				.region = region,
				.offset = first * dev->granule,
				.size = (end - first) * dev->granule,
				.rank = ranks[first],
				.age = region->id,
			};
	}
	return count;
}

static uint64_t rank_of_whole(const struct gb_region *region, const struct gb_hint *hint)
{
	if (!hint)
		return gb_rank_unknown(region->size, region->dev->budget);
	if (hint->claim == GB_CLAIM_LAST)
		return gb_rank(GB_HEAT_KV_TAIL, UINT32_MAX);
	return gb_rank(GB_HEAT_SCRATCH, 0);
}

static void release_garbage(struct gb_garbage *garbage, bool alive)
{
	gb_region_release(container_of(garbage, struct gb_region, garbage), alive);
}

static struct gb_region head_for(struct gb_device *dev, size_t size)
{
	CUcontext ctx = gb_current_context();

	return (struct gb_region){ .range.size = round_up(size, dev->granule),
				   .size = size,
				   .id = gb_new_id(),
				   .dev = dev,
				   .ctx = ctx,
				   .garbage = { .ctx = ctx, .release = release_garbage } };
}

/* What has just been allocated is about to be used, and so is the hottest. */
static void start_paging(struct gb_region *region)
{
	struct gb_use_clock *clock = &region->dev->clock;
	struct gb_extent_use use;
	struct gb_standing standing;

	gb_use_begin(clock, &use, region->range.size);
	standing = gb_use_standing(clock, &use, (struct gb_situation){ 0 });
	region->paged = true;
	gb_for_each_extent(extent, region) {
		extent->use = use;
		extent->rank = standing.rank;
		extent->age = standing.age;
	}
}

/* Only a model has matrices in its layers. Whatever else is beside them is uploaded too. */
static size_t weights_in(const struct gb_layout *layout)
{
	size_t bytes = 0;

	if (!gb_layout_has(layout, GB_ROLE_MATRIX) && !gb_layout_has(layout, GB_ROLE_EXPERTS))
		return 0;
	for (size_t i = 0; i < layout->count; i++)
		bytes += layout->tensors[i].size;
	return bytes;
}

struct gb_region *gb_region_new(struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	struct gb_region head = head_for(dev, size), *region;
	size_t granules = head.range.size / dev->granule, count;
	uint64_t *ranks = malloc(granules * sizeof(*ranks));

	if (!ranks)
		return NULL;
	head.layout = hint ? hint->layout : NULL;
	if (head.layout) {
		head.weights = weights_in(head.layout);
		head.followed = gb_kv_has_tail(head.layout, dev->budget, dev->disk);
		head.modest = gb_kv_starts_hot(head.layout, dev->budget);
		gb_rank_granules(head.layout, dev->budget, dev->granule, ranks, granules);
		gb_disk_choose(&head, ranks);
	} else {
		head.followed = hint && hint->stepped;
		for (size_t i = 0; i < granules; i++)
			ranks[i] = head.followed ? gb_rank_scratch(i, granules) :
						   rank_of_whole(&head, hint);
	}

	head.paged = hint && hint->mixed && size > dev->granule;
	count = cut_extents(&head, ranks, granules, NULL);
	region = calloc(1, sizeof(*region) + count * sizeof(region->extents[0]));
	if (region) {
		*region = head;
		region->count = cut_extents(&head, ranks, granules, region);
		if (head.paged)
			start_paging(region);
	}
	free(ranks);
	return region;
}

void gb_region_outlives_context(struct gb_region *region)
{
	region->outlives = true;
	region->garbage.ctx = NULL;
}

CUresult gb_region_enter(const struct gb_region *region)
{
	return region->ctx ? gb_cu.cuCtxPushCurrent_v2(region->ctx) : CUDA_ERROR_INVALID_CONTEXT;
}

static void unplace(struct gb_region *region)
{
	const struct gb_tier *first = region->extents[0].backing.tier;

	gb_shrinkers_forget(region);
	gb_for_each_extent(extent, region)
		if (extent->backing.tier)
			gb_unback(region->dev, &extent->backing,
				  region->range.start + extent->offset);
	if (region->range.start && (!first || !first->import))
		gb_cu.cuMemAddressFree(region->range.start, region->range.size);
}

bool gb_region_wants_to_spill(const struct gb_region *region)
{
	for (size_t i = 0; i < region->count; i++)
		if (region->extents[i].first_place != GB_VRAM)
			return true;
	return false;
}

/*
 * Only integrated GPUs import, and they read the pool as fast as their own memory. An import ends
 * with its context.
 */
static bool place_imported(struct gb_region *region)
{
	struct gb_backing whole;
	CUdeviceptr addr;

	if (region->outlives || !gb_region_wants_to_spill(region) ||
	    gb_ram_import(region->dev, &whole, &addr, region->range.size))
		return false;
	region->range.start = addr;
	region->extents[0].size = region->range.size;
	region->extents[0].backing = whole;
	region->count = 1;
	return true;
}

static CUresult place_extents(struct gb_region *region)
{
	CUdeviceptr addr;
	CUresult err;

	err = gb_cu.cuMemAddressReserve(&addr, region->range.size, region->dev->granule, 0, 0);
	if (err)
		return err;
	region->range.start = addr;
	err = gb_shrinkers_admit(region);
	region->may_be_late = gb_may_be_late(region);
	for (size_t i = 0; !err && i < region->count; i++) {
		err = gb_extent_back(&region->extents[i], region->extents[i].first_place);
		/* This can take seconds, for which the watcher is locked out. */
		if (region->weights && gb_progress_is_due())
			gb_publish();
	}
	region->may_be_late = false;
	return err ? err : gb_late_begin(region);
}

static bool is_described(const struct gb_region *region)
{
	return region->layout || region->followed;
}

static bool enlist(struct gb_region *region)
{
	struct gb_device *dev = region->dev;

	if (!gb_device_add_use(dev, region->ctx))
		return false;
	if (region->paged && !gb_rangemap_add(&paged, &region->range)) {
		gb_device_drop_use(dev, region->ctx);
		return false;
	}
	gb_paged_regions += region->paged;
	LIST_INSERT_HEAD(&dev->regions, region, link);
	if (is_described(region))
		LIST_INSERT_HEAD(&dev->described, region, described_link);
	gb_for_each_extent(extent, region)
		gb_extent_rank(extent);
	return true;
}

static void delist(struct gb_region *region)
{
	if (region->held)
		gb_region_hold(region, false);
	gb_for_each_extent(extent, region)
		gb_extent_unrank(extent);
	if (is_described(region))
		LIST_REMOVE(region, described_link);
	LIST_REMOVE(region, link);
	gb_device_drop_use(region->dev, region->ctx);
	if (region->paged)
		gb_rangemap_remove(&paged, &region->range);
	gb_paged_regions -= region->paged;
	if (!gb_paged_regions)
		gb_for_each_device(dev)
			gb_spares_yield(dev, SIZE_MAX);
}

/* The map comes last, so that nothing can fail once other threads can find the region. */
static bool publish(struct gb_region *region)
{
	bool mapped;

	if (!enlist(region))
		return false;
	gb_lock(&regions_lock);
	mapped = gb_rangemap_add(&regions, &region->range);
	gb_unlock(&regions_lock);
	if (!mapped)
		delist(region);
	else if (region->paged)
		gb_tensor_add(region->range, region->dev->clock.now, !region->outlives);
	return mapped;
}

CUresult gb_region_place(struct gb_region *region)
{
	CUresult err;

	gb_progress_expect(&region->tally, region->weights);
	err = place_imported(region) ? CUDA_SUCCESS : place_extents(region);
	if (!err && publish(region))
		return CUDA_SUCCESS;
	region->layout = NULL;
	return err ? err : CUDA_ERROR_OUT_OF_MEMORY;
}

/* A region of one extent, for memory that is mapped at @addr already. */
static struct gb_region *wrap(struct gb_device *dev, CUdeviceptr addr, size_t size,
			      const struct gb_backing *backing)
{
	struct gb_region *region = malloc(sizeof(*region) + sizeof(region->extents[0]));

	if (!region)
		return NULL;
	*region = head_for(dev, size);
	region->range.start = addr;
	region->count = 1;
	region->extents[0] =
		(struct gb_extent){ .region = region, .size = backing->size, .backing = *backing };
	return region;
}

struct gb_region *gb_region_fix(struct gb_device *dev, CUdeviceptr addr, size_t size,
				const struct gb_backing *backing)
{
	struct gb_region *region = wrap(dev, addr, size, backing);

	if (!region)
		return NULL;
	region->extents[0].stays = true;
	if (!publish(region)) {
		free(region);
		return NULL;
	}
	dev->fixed_ram += backing->size;
	return region;
}

/* Training frees its activations in each step, and needs as much RAM again in the next. */
static void keep_ram(struct gb_region *region)
{
	gb_for_each_extent(extent, region) {
		struct gb_backing *backing = &extent->backing;

		if (extent->piece.size && extent->piece.place == GB_RAM &&
		    !backing->tier->unmap(backing, gb_extent_address(extent))) {
			gb_spare_put(region->dev, backing, (struct gb_twin){ 0 });
			backing->tier = NULL;
		}
	}
	gb_spares_yield(region->dev, 0);
}

void gb_region_release(struct gb_region *region, bool alive)
{
	bool pushed = alive && !gb_region_enter(region);

	gb_late_end(region);
	if (pushed && region->paged && region->dev->pages)
		keep_ram(region);
	gb_for_each_extent(extent, region)
		extent->backing.orphaned |= !alive;
	gb_progress_forget(&region->tally);
	if (region->extents[0].stays)
		region->dev->fixed_ram -= region->range.size;
	if (gb_region_find(region->range.start) == region) {
		delist(region);
		if (region->paged)
			gb_tensors_remove(region->range);
		gb_lock(&regions_lock);
		gb_rangemap_remove(&regions, &region->range);
		gb_unlock(&regions_lock);
	}
	unplace(region);
	if (pushed)
		gb_pop_context();
	free(region->layout);
	free(region->slab);
	free(region);
}

struct gb_region *gb_region_borrow(struct gb_device *dev, CUdeviceptr addr,
				   const struct gb_backing *backing)
{
	struct gb_region *region = wrap(dev, addr, backing->size, backing);

	if (!region)
		return NULL;
	start_paging(region);
	region->extents[0].keeps_kind = true;
	if (enlist(region))
		return region;
	free(region);
	return NULL;
}

struct gb_backing gb_region_return(struct gb_region *region)
{
	struct gb_backing backing = region->extents[0].backing;

	delist(region);
	free(region);
	return backing;
}

struct gb_region *gb_region_find(CUdeviceptr addr)
{
	struct gb_range *range;

	gb_lock(&regions_lock);
	range = gb_rangemap_find(&regions, addr, 1);
	gb_unlock(&regions_lock);
	return range ? container_of(range, struct gb_region, range) : NULL;
}

struct gb_region *gb_region_find_paged(CUdeviceptr addr)
{
	struct gb_range *range = gb_rangemap_find(&paged, addr, 1);

	gb_assert_held(GB_RANK_CORE);
	return range ? container_of(range, struct gb_region, range) : NULL;
}
