/* A region is one of the program's allocations: one address range, in extents that can move. */
#ifndef GB_REGION_H
#define GB_REGION_H

#include <stdatomic.h>

#include "base/rangemap.h"
#include "memory/arena.h"
#include "policy/heat.h"
#include "policy/layout.h"

struct gb_extent {
	size_t offset, size;
	uint64_t rank;
	struct gb_backing backing; /* its tier is NULL until the region is placed */
	/* By the latest plan: VRAM, or else this GPU's, or else RAM. */
	bool wants_vram;
	const struct gb_device *wants_lender;
	/*
	 * It may not become or stop being registered: it is borrowed, or a copy node names it. Can
	 * be set inside the gate.
	 */
	atomic_bool keeps_kind;
	bool stays;			/* in RAM, where the program has put it */
	uint64_t hot_until, warm_until; /* see usage.c */
};

/* Whether kernels only read the region. The engine says so after it has allocated. */
enum gb_trust {
	GB_TRUST_EXPECTED,
	GB_TRUST_NONE,
	GB_TRUST_WEIGHTS,
};

struct gb_region {
	struct gb_range range; /* in whole granules */
	size_t size;	       /* as requested */
	uint64_t id;	       /* in order of creation */
	struct gb_device *dev;
	CUcontext ctx;
	struct gb_region *next;

	struct gb_layout *layout; /* owned; NULL if no adapter described it */
	const void *owner;	  /* the engine's name for it */
	enum gb_trust trust;
	bool freed; /* by the program, during a capture; released once none is open */

	/* See disk.c. All are 0 unless it was made with extents on disk. */
	size_t cache_floor; /* the least that @cache may be */
	struct gb_arena cache;
	struct gb_pager *pager;

	/* See usage.c. */
	uint64_t steps;
	bool followed, used;

	size_t count;
	struct gb_extent extents[];
};

#define gb_for_each_region(region, dev) \
	for (struct gb_region *region = (dev)->regions; (region); (region) = (region)->next)
#define gb_for_each_extent(extent, region)                 \
	for (struct gb_extent *extent = (region)->extents; \
	     (extent) < (region)->extents + (region)->count; (extent)++)

/*
 * Cuts a request into ranked extents, with no address and no memory yet; free() disposes of the
 * result until it is placed. It only borrows the hint's layout until then. @hint may be NULL.
 */
struct gb_region *gb_region_new(struct gb_device *dev, size_t size, const struct gb_hint *hint);

/* What the program would have in VRAM if it could, but for its experts. */
size_t gb_bytes_besides_experts(const struct gb_device *dev);

/* Whether the latest plan puts any of it outside VRAM. */
bool gb_region_wants_to_spill(const struct gb_region *region);

/* Backs one with the tier that it wants, or else another. */
CUresult gb_extent_back(struct gb_region *region, struct gb_extent *extent);

/* Backs each of its extents, and lists the region. */
CUresult gb_region_place(struct gb_region *region);

/*
 * Makes a region that never moves of RAM that is charged, and mapped over all of a reserved range.
 * If it returns NULL, those are still the caller's.
 */
struct gb_region *gb_region_fix(struct gb_device *dev, CUdeviceptr addr, size_t size,
				const struct gb_backing *backing);

/* For a placed region that the GPU is no longer using. */
void gb_region_release(struct gb_region *region);

/*
 * Lets memory that the program has mapped at @addr move like a mixed region, until it is returned
 * in whatever tier it is by then. gb_region_find() does not see it. Needs a context on @dev.
 */
struct gb_region *gb_region_borrow(struct gb_device *dev, CUdeviceptr addr,
				   const struct gb_backing *backing);
struct gb_backing gb_region_return(struct gb_region *region);

/* This and the next seven may also be called inside the gate, which keeps regions as they are. */
struct gb_region *gb_region_find(CUdeviceptr addr);

struct gb_extent *gb_extent_at(const struct gb_region *region, size_t offset);

/* Whether it is in the VRAM of @lender, or with NULL in RAM. */
bool gb_extent_is_in(const struct gb_extent *extent, const struct gb_device *lender);

/* Whether it is in RAM or on disk, and has to stay there. */
bool gb_extent_is_fixed(const struct gb_extent *extent);

/* Whether any of these bytes is outside VRAM. */
bool gb_region_spilled(const struct gb_region *region, size_t offset, size_t size);

/* From the first such byte to the last. If there is none, it is empty and at their end. */
struct gb_range gb_region_spilled_part(const struct gb_region *region, size_t offset, size_t size);

/* These two also hold before the region is placed. */
static inline bool gb_extent_on_disk(const struct gb_extent *extent)
{
	return gb_heat_of(extent->rank) == GB_HEAT_DISK;
}

bool gb_region_on_disk(const struct gb_region *region, size_t offset, size_t size);

/* Whether it has memory, and not where the latest plan puts it. */
bool gb_extent_is_misplaced(const struct gb_extent *extent);

/*
 * Takes an extent to where it wants to be, under the same address; or, to get it out of VRAM,
 * anywhere. The gate is closed and the GPU drained. On failure the extent stays where it was.
 */
CUresult gb_extent_move(struct gb_region *region, struct gb_extent *extent);

/* As CUDA's pointer queries give it. The driver counts its own from 1, so they never meet. */
static inline unsigned long long gb_buffer_id(uint64_t id)
{
	return id | 1ULL << 63;
}

#endif
