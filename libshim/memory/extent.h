/* Where a region's extents are, and how one gets its memory and moves. */
#ifndef GB_EXTENT_H
#define GB_EXTENT_H

#include "budget/spares.h"
#include "memory/region.h"

/* Backs it in @place, or in any other if that refuses. */
CUresult gb_extent_back(struct gb_extent *extent, enum gb_place place);

/*
 * In a pause: takes it to @place under the same address, or anywhere if it only has to leave VRAM.
 * On failure it stays where it was.
 */
CUresult gb_extent_move(struct gb_extent *extent, enum gb_place place);

/* The steps of a move. The first puts new memory for the extent at @addr, and charges it. */
CUresult gb_extent_back_in(const struct gb_extent *extent, enum gb_place place,
			   struct gb_backing *backing, CUdeviceptr addr);
/* On failure @from is still mapped. */
CUresult gb_remap(const struct gb_backing *from, const struct gb_backing *to, CUdeviceptr addr);
/* Its old backing is the caller's. */
void gb_extent_moved(struct gb_extent *extent, const struct gb_backing *backing);

/*
 * Enters it in its device's ranking as it is now, unless it cannot move. Whoever changes its rank
 * or its backing calls this. One that has no backing yet takes part in plans too.
 */
void gb_extent_rank(struct gb_extent *extent);
void gb_extent_unrank(struct gb_extent *extent);

/* Keeps all its extents where they are, so that its VRAM counts as native; or ends that. */
void gb_region_hold(struct gb_region *region, bool held);

static inline CUdeviceptr gb_extent_address(const struct gb_extent *extent)
{
	return extent->region->range.start + extent->offset;
}

/* For a spare that can stand behind it in @place. */
static inline struct gb_spare_wish gb_extent_wish(const struct gb_extent *extent,
						  enum gb_place place)
{
	return (struct gb_spare_wish){ place, extent->size, extent->keeps_kind,
				       gb_extent_address(extent) };
}

/* What a copy of it that is made now would be, all but its digest. */
static inline struct gb_twin gb_extent_twin(const struct gb_extent *extent)
{
	return (struct gb_twin){ .of = gb_extent_address(extent),
				 .made = extent->region->dev->clock.now,
				 .weights = extent->use.kind == GB_USE_DENSE };
}

static inline size_t gb_extent_vram(const struct gb_extent *extent)
{
	return extent->backing.tier == &gb_tier_vram ? extent->size : 0;
}

/* The rest may be called inside the gate. */
struct gb_extent *gb_extent_at(const struct gb_region *region, size_t offset);

/* This and the next also hold before the region is placed. */
static inline bool gb_extent_on_disk(const struct gb_extent *extent)
{
	return gb_heat_of(extent->rank) == GB_HEAT_DISK;
}

bool gb_region_on_disk(const struct gb_region *region, size_t offset, size_t size);

/* Whether any of these bytes is outside VRAM. */
bool gb_region_spilled(const struct gb_region *region, size_t offset, size_t size);

/* From the first such byte to the last. If there is none, it is empty and at their end. */
struct gb_range gb_region_spilled_part(const struct gb_region *region, size_t offset, size_t size);

#endif
