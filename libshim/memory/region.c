#include "memory/region.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/stats.h"
#include "budget/loans.h"
#include "budget/ram.h"
#include "memory/disk.h"

/* Changed under both locks. A region is added with the gate open, so its readers need one too. */
static struct gb_rangemap regions;
static pthread_mutex_t regions_lock = PTHREAD_MUTEX_INITIALIZER;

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

static uint64_t rank_of_whole(const struct gb_region *region, const struct gb_hint *hint)
{
	if (!hint)
		return gb_rank_unknown(region->size, region->dev->budget);
	if (hint->claim == GB_CLAIM_LAST)
		return gb_rank(GB_HEAT_KV_TAIL, UINT32_MAX);
	if (hint->mixed && region->size > region->dev->granule)
		return gb_rank_mixed(region->id);
	return gb_rank(GB_HEAT_SCRATCH, 0);
}

static struct gb_region head_for(struct gb_device *dev, size_t size)
{
	static uint64_t last_id;

	return (struct gb_region){ .range.size = round_up(size, dev->granule),
				   .size = size,
				   .id = ++last_id,
				   .dev = dev,
				   .ctx = gb_current_context() };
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
		head.followed = gb_kv_has_tail(head.layout, dev->budget);
		gb_rank_granules(head.layout, dev->budget, dev->granule, ranks, granules);
		gb_disk_choose(&head, ranks);
	} else {
		head.followed = hint && hint->stepped;
		for (size_t i = 0; i < granules; i++)
			ranks[i] = head.followed ? gb_rank_scratch(i, granules) :
						   rank_of_whole(&head, hint);
	}

	count = cut_extents(dev, ranks, granules, NULL);
	region = calloc(1, sizeof(*region) + count * sizeof(region->extents[0]));
	if (region) {
		*region = head;
		region->count = cut_extents(dev, ranks, granules, region->extents);
	}
	free(ranks);
	return region;
}

size_t gb_bytes_besides_experts(const struct gb_device *dev)
{
	size_t bytes = dev->native;

	gb_for_each_region(region, dev)
		gb_for_each_extent(extent, region)
			if (gb_heat_of(extent->rank) != GB_HEAT_EXPERTS &&
			    !gb_extent_is_fixed(extent))
				bytes += extent->size;
	return bytes;
}

static CUresult back_as_wanted(struct gb_device *dev, const struct gb_extent *extent,
			       struct gb_backing *backing, CUdeviceptr addr)
{
	if (gb_extent_on_disk(extent))
		return gb_back(dev, backing, &gb_tier_disk, addr, extent->size);
	if (extent->wants_vram)
		return gb_back(dev, backing, &gb_tier_vram, addr, extent->size);
	gb_for_each_loan(loan, dev)
		if (loan->lender == extent->wants_lender)
			return gb_loan_back(dev, loan, backing, addr, extent->size);
	return gb_ram_back(dev, backing, addr, extent->size, !extent->keeps_kind);
}

/* In any tier outside VRAM, after the one that it wants has refused. */
static CUresult back_elsewhere(struct gb_device *dev, const struct gb_extent *extent,
			       struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (extent->wants_vram || extent->wants_lender)
		err = gb_ram_back(dev, backing, addr, extent->size, !extent->keeps_kind);
	gb_for_each_loan(loan, dev)
		if (err == CUDA_ERROR_OUT_OF_MEMORY && !extent->keeps_kind)
			err = gb_loan_back(dev, loan, backing, addr, extent->size);
	return err;
}

CUresult gb_extent_back(struct gb_region *region, struct gb_extent *extent)
{
	CUdeviceptr addr = region->range.start + extent->offset;
	struct gb_device *dev = region->dev;
	CUresult err = back_as_wanted(dev, extent, &extent->backing, addr);

	/* Another program took the memory, or a capture kept colder extents from moving out. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		err = back_elsewhere(dev, extent, &extent->backing, addr);
	if (err == CUDA_ERROR_OUT_OF_MEMORY && !extent->wants_vram)
		err = gb_back(dev, &extent->backing, &gb_tier_vram, addr, extent->size);
	return err;
}

static void unplace(struct gb_region *region)
{
	const struct gb_tier *first = region->extents[0].backing.tier;

	gb_disk_close(region);
	gb_for_each_extent(extent, region)
		if (extent->backing.tier)
			gb_unback(region->dev, &extent->backing,
				  region->range.start + extent->offset);
	if (!first || !first->import)
		gb_cu.cuMemAddressFree(region->range.start, region->range.size);
}

bool gb_region_wants_to_spill(const struct gb_region *region)
{
	for (size_t i = 0; i < region->count; i++)
		if (!region->extents[i].wants_vram)
			return true;
	return false;
}

/* Only integrated GPUs import, and they read the pool as fast as their own memory. */
static bool place_imported(struct gb_region *region)
{
	struct gb_backing whole;
	CUdeviceptr addr;

	if (!gb_region_wants_to_spill(region) ||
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
	err = gb_disk_open(region);
	for (size_t i = 0; !err && i < region->count; i++)
		err = gb_extent_back(region, &region->extents[i]);
	if (err)
		unplace(region);
	return err;
}

static void enlist(struct gb_region *region)
{
	region->next = region->dev->regions;
	region->dev->regions = region;
}

static void delist(struct gb_region *region)
{
	struct gb_region **link = &region->dev->regions;

	while (*link != region)
		link = &(*link)->next;
	*link = region->next;
}

static bool publish(struct gb_region *region)
{
	bool listed;

	pthread_mutex_lock(&regions_lock);
	listed = gb_rangemap_add(&regions, &region->range);
	pthread_mutex_unlock(&regions_lock);
	if (listed)
		enlist(region);
	return listed;
}

CUresult gb_region_place(struct gb_region *region)
{
	CUresult err = place_imported(region) ? CUDA_SUCCESS : place_extents(region);

	if (err || publish(region))
		return err;
	unplace(region);
	return CUDA_ERROR_OUT_OF_MEMORY;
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
	region->extents[0] = (struct gb_extent){ .size = backing->size, .backing = *backing };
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

void gb_region_release(struct gb_region *region)
{
	bool pushed =
		!region->extents[0].backing.orphaned && !gb_cu.cuCtxPushCurrent_v2(region->ctx);

	if (region->extents[0].stays)
		region->dev->fixed_ram -= region->range.size;
	delist(region);
	pthread_mutex_lock(&regions_lock);
	gb_rangemap_remove(&regions, &region->range);
	pthread_mutex_unlock(&regions_lock);
	unplace(region);
	if (pushed)
		gb_pop_context();
	free(region->layout);
	free(region);
}

struct gb_region *gb_region_borrow(struct gb_device *dev, CUdeviceptr addr,
				   const struct gb_backing *backing)
{
	struct gb_region *region = wrap(dev, addr, backing->size, backing);

	if (!region)
		return NULL;
	region->extents[0].rank = gb_rank_mixed(region->id);
	region->extents[0].keeps_kind = true;
	enlist(region);
	return region;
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

	pthread_mutex_lock(&regions_lock);
	range = gb_rangemap_find(&regions, addr, 1);
	pthread_mutex_unlock(&regions_lock);
	return range ? container_of(range, struct gb_region, range) : NULL;
}

struct gb_extent *gb_extent_at(const struct gb_region *region, size_t offset)
{
	size_t low = 0, high = region->count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (region->extents[middle].offset <= offset)
			low = middle;
		else
			high = middle;
	}
	return (struct gb_extent *)&region->extents[low];
}

bool gb_extent_is_in(const struct gb_extent *extent, const struct gb_device *lender)
{
	const struct gb_backing *backing = &extent->backing;

	if (backing->tier == &gb_tier_peer)
		return lender && backing->lender == lender->ordinal;
	return !lender && backing->tier != &gb_tier_vram && backing->tier != &gb_tier_disk;
}

bool gb_extent_is_fixed(const struct gb_extent *extent)
{
	const struct gb_tier *tier = extent->backing.tier;

	if (gb_extent_on_disk(extent))
		return true;
	return tier && (extent->stays || tier->import || (tier->registered && extent->keeps_kind));
}

static bool any_extent(const struct gb_region *region, size_t offset, size_t size,
		       bool (*is)(const struct gb_extent *extent))
{
	const struct gb_extent *extent = gb_extent_at(region, offset);

	for (; extent < region->extents + region->count && extent->offset < offset + size; extent++)
		if (is(extent))
			return true;
	return false;
}

static bool is_spilled(const struct gb_extent *extent)
{
	return extent->backing.tier != &gb_tier_vram;
}

bool gb_region_spilled(const struct gb_region *region, size_t offset, size_t size)
{
	return any_extent(region, offset, size, is_spilled);
}

struct gb_range gb_region_spilled_part(const struct gb_region *region, size_t offset, size_t size)
{
	const struct gb_extent *extent = gb_extent_at(region, offset);
	size_t first = offset + size, end = 0;

	for (; extent < region->extents + region->count && extent->offset < offset + size;
	     extent++) {
		if (!is_spilled(extent))
			continue;
		first = min_size(first, max_size(extent->offset, offset));
		end = min_size(extent->offset + extent->size, offset + size);
	}
	return (struct gb_range){ region->range.start + first, sub_floor(end, first) };
}

bool gb_region_on_disk(const struct gb_region *region, size_t offset, size_t size)
{
	return any_extent(region, offset, size, gb_extent_on_disk);
}

bool gb_extent_is_misplaced(const struct gb_extent *extent)
{
	if (!extent->backing.tier || gb_extent_on_disk(extent))
		return false;
	return extent->wants_vram ? extent->backing.tier != &gb_tier_vram :
				    !gb_extent_is_in(extent, extent->wants_lender);
}

/* Leaves @to holding a copy of the extent in another tier, charged but not mapped. */
static CUresult duplicate(struct gb_region *region, const struct gb_extent *extent,
			  struct gb_backing *to)
{
	struct gb_device *dev = region->dev;
	CUdeviceptr window;
	CUresult err, drained;

	err = gb_cu.cuMemAddressReserve(&window, extent->size, dev->granule, 0, 0);
	if (err)
		return err;
	err = back_as_wanted(dev, extent, to, window);
	if (err == CUDA_ERROR_OUT_OF_MEMORY && extent->backing.tier == &gb_tier_vram)
		err = back_elsewhere(dev, extent, to, window);
	if (err)
		goto free_window;

	err = gb_cu.cuMemcpyDtoD_v2(window, region->range.start + extent->offset, extent->size);
	drained = gb_cu.cuCtxSynchronize();
	if (!err)
		err = drained;
	if (!err)
		err = to->tier->unmap(to, window);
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

static CUresult move(struct gb_region *region, struct gb_extent *extent)
{
	struct gb_backing copy, unused;
	CUresult err = duplicate(region, extent, &copy);

	if (err)
		return err;
	err = remap(&extent->backing, &copy, region->range.start + extent->offset);
	unused = err ? copy : extent->backing;
	if (!err) {
		extent->backing = copy;
		gb_stats.moved_bytes += extent->size;
	}
	gb_uncharge(region->dev, &unused);
	unused.tier->destroy(&unused);
	return err;
}

/* In the region's own context, because a registration ends with the context that made it. */
CUresult gb_extent_move(struct gb_region *region, struct gb_extent *extent)
{
	CUresult err = gb_cu.cuCtxPushCurrent_v2(region->ctx);

	if (err)
		return err;
	err = move(region, extent);
	gb_pop_context();
	return err;
}
