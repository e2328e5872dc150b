#include "memory/extent.h"

#include "base/log.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/loans.h"
#include "memory/late.h"

/* For a smaller allocation, the driver's RAM takes less than a tenth of a second. */
#define LEAST_BULK (256 * MiB)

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

/* Whether it has to stay where it is. */
static bool is_fixed(const struct gb_extent *extent)
{
	const struct gb_tier *tier = extent->backing.tier;

	if (gb_extent_on_disk(extent) || extent->region->held)
		return true;
	return tier && (extent->stays || tier->import || (tier->registered && extent->keeps_kind));
}

static enum gb_place place_of(const struct gb_backing *backing)
{
	if (backing->tier == &gb_tier_peer)
		return GB_LENDER + backing->lender;
	if (backing->tier == &gb_tier_vram)
		return GB_VRAM;
	return backing->tier ? GB_RAM : GB_NOWHERE;
}

void gb_extent_unrank(struct gb_extent *extent)
{
	gb_assert_held(GB_RANK_CORE);
	if (extent->piece.size)
		gb_ranking_remove(&extent->region->dev->ranking, &extent->piece);
	extent->piece.size = 0;
}

void gb_extent_rank(struct gb_extent *extent)
{
	gb_extent_unrank(extent);
	if (is_fixed(extent))
		return;
	extent->piece = (struct gb_piece){ .size = extent->size,
					   .rank = extent->rank,
					   .age = extent->age,
					   .place = place_of(&extent->backing) };
	extent->piece.unlendable = extent->keeps_kind && extent->piece.place < GB_LENDER;
	gb_ranking_add(&extent->region->dev->ranking, &extent->piece);
}

void gb_region_hold(struct gb_region *region, bool held)
{
	region->held = held;
	gb_for_each_extent(extent, region) {
		region->dev->native += held ? gb_extent_vram(extent) : -gb_extent_vram(extent);
		gb_extent_rank(extent);
	}
}

/* A graph stages dense matrices with copy nodes, which would hold registered memory in RAM. */
static enum gb_ram_use ram_use_of(const struct gb_extent *extent)
{
	if (extent->keeps_kind)
		return GB_RAM_UNREGISTERED;
	if (gb_heat_of(extent->rank) != GB_HEAT_EXPERTS || extent->region->size < LEAST_BULK)
		return GB_RAM_USUAL;
	return extent->region->may_be_late && extent->first_place == GB_RAM ? GB_RAM_LATE :
									      GB_RAM_BULK;
}

static bool back_by_spare(const struct gb_extent *extent, struct gb_backing *backing,
			  CUdeviceptr addr)
{
	struct gb_device *dev = extent->region->dev;
	struct gb_backing spare;
	struct gb_twin twin;

	if (!extent->region->paged ||
	    !gb_spare_take(dev, gb_extent_wish(extent, GB_RAM), &spare, &twin))
		return false;
	if (spare.tier->map(&spare, addr)) {
		gb_spare_put(dev, &spare, twin);
		return false;
	}
	*backing = spare;
	return true;
}

CUresult gb_extent_back_in(const struct gb_extent *extent, enum gb_place place,
			   struct gb_backing *backing, CUdeviceptr addr)
{
	struct gb_device *dev = extent->region->dev;

	if (place == GB_VRAM)
		return gb_back(dev, backing, &gb_tier_vram, addr, extent->size);
	if (place == GB_RAM && back_by_spare(extent, backing, addr))
		return CUDA_SUCCESS;
	if (place == GB_RAM)
		return gb_ram_back(dev, backing, addr, extent->size, ram_use_of(extent));
	gb_for_each_loan(loan, dev)
		if (GB_LENDER + loan->lender->ordinal == (int)place && !extent->keeps_kind)
			return gb_loan_back(dev, loan, backing, addr, extent->size);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

/* In any place outside VRAM, after the @wanted one has refused. */
static CUresult back_elsewhere(const struct gb_extent *extent, enum gb_place wanted,
			       struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (wanted != GB_RAM)
		err = gb_extent_back_in(extent, GB_RAM, backing, addr);
	gb_for_each_loan(loan, extent->region->dev)
		if (err == CUDA_ERROR_OUT_OF_MEMORY)
			err = gb_extent_back_in(extent, GB_LENDER + loan->lender->ordinal, backing,
						addr);
	return err;
}

CUresult gb_extent_back(struct gb_extent *extent, enum gb_place place)
{
	CUdeviceptr addr = gb_extent_address(extent);
	struct gb_backing *backing = &extent->backing;
	CUresult err;

	if (gb_extent_on_disk(extent))
		return gb_back(extent->region->dev, backing, &gb_tier_disk, addr, extent->size);
	err = gb_extent_back_in(extent, place, backing, addr);
	/*
	 * Another program took the memory, or there was no pause in which colder extents could go.
	 */
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		err = back_elsewhere(extent, place, backing, addr);
	if (err == CUDA_ERROR_OUT_OF_MEMORY && place != GB_VRAM)
		err = gb_extent_back_in(extent, GB_VRAM, backing, addr);
	return err;
}

/* Leaves @to holding a copy of the extent in another tier, charged but not mapped. */
static CUresult duplicate(const struct gb_extent *extent, enum gb_place place,
			  struct gb_backing *to)
{
	const struct gb_region *region = extent->region;
	struct gb_device *dev = region->dev;
	CUdeviceptr window;
	CUresult err, drained;

	err = gb_cu.cuMemAddressReserve(&window, extent->size, dev->granule, 0, 0);
	if (err)
		return err;
	err = gb_extent_back_in(extent, place, to, window);
	if (err == CUDA_ERROR_OUT_OF_MEMORY && extent->backing.tier == &gb_tier_vram)
		err = back_elsewhere(extent, place, to, window);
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

CUresult gb_remap(const struct gb_backing *from, const struct gb_backing *to, CUdeviceptr addr)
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

void gb_extent_moved(struct gb_extent *extent, const struct gb_backing *backing)
{
	extent->backing = *backing;
	extent->staged_by_graph = false;
	extent->region->has_moved = true;
	gb_extent_rank(extent);
	gb_stats.moved_bytes += extent->size;
}

static CUresult move(struct gb_extent *extent, enum gb_place place)
{
	const struct gb_region *region = extent->region;
	struct gb_backing copy, unused;
	CUresult err = duplicate(extent, place, &copy);

	if (err)
		return err;
	err = gb_remap(&extent->backing, &copy, region->range.start + extent->offset);
	unused = err ? copy : extent->backing;
	if (!err)
		gb_extent_moved(extent, &copy);
	gb_uncharge(region->dev, &unused);
	unused.tier->destroy(&unused);
	return err;
}

/* In the region's own context, because a registration ends with the context that made it. */
CUresult gb_extent_move(struct gb_extent *extent, enum gb_place place)
{
	CUresult err = gb_region_enter(extent->region);

	gb_assert_held(GB_RANK_GATE);
	if (err)
		return err;
	err = gb_late_await_extent(extent);
	if (!err)
		err = move(extent, place);
	gb_pop_context();
	return err;
}
