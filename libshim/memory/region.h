/*
 * A region is one of the program's allocations that the shim has made itself: one reserved address
 * range, cut into extents. Each extent has a backing in some tier, and can get another under the
 * same address, which is how memory moves without the program's knowing.
 *
 * Regions are made under gb_core_lock, and are changed or released only with the gate closed too.
 * So a thread that is inside the gate may read them with no lock.
 */
#ifndef GB_REGION_H
#define GB_REGION_H

#include "base/rangemap.h"
#include "memory/arena.h"
#include "memory/pause.h"
#include "policy/heat.h"
#include "status/progress.h"

struct gb_extent {
	struct gb_region *region;
	size_t offset, size;
	uint64_t rank, age;	   /* as in struct gb_piece */
	struct gb_backing backing; /* its tier is NULL until the region is placed */
	struct gb_piece piece;	   /* in the device's ranking; its size is 0 if it is not there */
	enum gb_place first_place; /* by the plan for a region that is not placed yet */
	/*
	 * It may not become or stop being registered: it is borrowed, or a copy node names it. This
	 * can be set inside the gate.
	 */
	atomic_bool keeps_kind;
	atomic_bool staged_by_graph;	/* see balance/graphs.h */
	bool stays;			/* in RAM, where the program has put it */
	uint64_t hot_until, warm_until; /* see balance/usage.c */

	/* See balance/paging.c. */
	struct gb_extent_use use;
	uint64_t asked; /* when a launch asked for it to be paged in; 0 once it has been */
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
	CUcontext ctx; /* NULL in an orphan */
	bool outlives; /* that context; see memory/heirs.h */
	LIST_ENTRY(gb_region) link, described_link;

	struct gb_layout *layout;  /* owned; NULL if no adapter described it */
	size_t weights;		   /* the bytes of its tensors, if they are a model's; or 0 */
	struct gb_load_part tally; /* of those bytes */
	const void *owner;	   /* the engine's name for it */
	enum gb_trust trust;
	struct gb_slab *slab; /* owned; NULL unless small allocations share it */

	bool freed; /* by the program, and so it is @garbage until the next pause */
	struct gb_garbage garbage;

	/* See disk.c. All are 0 unless it was made with extents on disk. */
	size_t cache_floor; /* the least that @cache may be */
	struct gb_arena cache;
	bool cache_is_full; /* it cannot grow any more for what is uploaded */
	struct gb_pager *pager;

	/* See late.h. These are read only under gb_core_lock. */
	struct gb_backlog *backlog; /* NULL unless it has @late extents */
	size_t late;
	bool may_be_late;    /* only while it is being placed */
	bool refused;	     /* the last of those that was to arrive */
	uint64_t first_step; /* see accel/early.c */
	/* It had late extents, and RAM had room for their file too. Constant once it is placed. */
	bool roomy;

	/* See balance/usage.c. */
	uint64_t steps;
	bool followed, used;
	bool has_moved;
	bool held;	 /* where it is, for other processes; see sharing.h */
	uint64_t key[2]; /* that those have to give */
	bool paged;	 /* it is mixed, and so is placed by use */
	bool modest; /* a KV cache that VRAM can afford even if steps read little of each extent */

	size_t count;
	struct gb_extent extents[];
};

#define gb_for_each_region(region, dev)                                        \
	for (struct gb_region *region = LIST_FIRST(&(dev)->regions); (region); \
	     (region) = LIST_NEXT(region, link))
/* Those with a layout, and scratch whose use is followed. A program has only a few. */
#define gb_for_each_described(region, dev)                                       \
	for (struct gb_region *region = LIST_FIRST(&(dev)->described); (region); \
	     (region) = LIST_NEXT(region, described_link))
#define gb_for_each_extent(extent, region)                 \
	for (struct gb_extent *extent = (region)->extents; \
	     (extent) < (region)->extents + (region)->count; (extent)++)

/* How many regions are paged. */
extern atomic_size_t gb_paged_regions;

/* For an allocation. No two are the same, and a later one is larger. */
uint64_t gb_new_id(void);

/* As CUDA's pointer queries give it. The driver counts its own from 1, so they never meet. */
static inline unsigned long long gb_buffer_id(uint64_t id)
{
	return id | 1ULL << 63;
}

/*
 * Cuts a request into ranked extents, with no address and no memory yet; free() disposes of the
 * result until it is placed. It only borrows the hint's layout until then. @hint may be NULL.
 */
struct gb_region *gb_region_new(struct gb_device *dev, size_t size, const struct gb_hint *hint);

/* For a stream-ordered allocation, before the program is given it. */
void gb_region_outlives_context(struct gb_region *region);

/* Makes its context current until gb_pop_context(). That fails for an orphan. */
CUresult gb_region_enter(const struct gb_region *region);

/* Whether its plan puts any of it outside VRAM. */
bool gb_region_wants_to_spill(const struct gb_region *region);

/* Backs each of its extents, and lists the region. After a failure it has to be released. */
CUresult gb_region_place(struct gb_region *region);

/*
 * Makes a region that never moves of RAM that is charged, and mapped over all of a reserved range.
 * If it returns NULL, those are still the caller's.
 */
struct gb_region *gb_region_fix(struct gb_device *dev, CUdeviceptr addr, size_t size,
				const struct gb_backing *backing);

/* For a region that the GPU is no longer using. Its context may have ceased to be @alive. */
void gb_region_release(struct gb_region *region, bool alive);

/*
 * Lets memory that the program has mapped at @addr move like a mixed region, until it is returned
 * in whatever tier it is by then. gb_region_find() does not see it. Needs a context on @dev.
 */
struct gb_region *gb_region_borrow(struct gb_device *dev, CUdeviceptr addr,
				   const struct gb_backing *backing);
struct gb_backing gb_region_return(struct gb_region *region);

/* This may be called inside the gate. */
struct gb_region *gb_region_find(CUdeviceptr addr);

/* The same among those that are paged, borrowed ones included. Needs gb_core_lock. */
struct gb_region *gb_region_find_paged(CUdeviceptr addr);

#endif
