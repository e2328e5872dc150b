/* Brings a device's memory into line with the plan of place.h. */
#ifndef GB_REBALANCE_H
#define GB_REBALANCE_H

#include "memory/region.h"

struct gb_accel_needs {
	size_t held;	 /* VRAM that graphs may point at, and that cannot be given back */
	size_t yielding; /* the rest of the expert cache */
	/* As in struct gb_limits, and beyond @held. */
	size_t dense_buffers, expert_buffers;
	size_t required; /* in place of those, where weights on disk cannot be read without */
	bool cache;
};

/* How core reaches the layer above it. All but the first two are called with the gate closed. */
struct gb_accel_ops {
	/* @incoming is a region that is about to be placed, or NULL. */
	struct gb_accel_needs (*needs)(struct gb_device *dev, const struct gb_region *incoming);
	/* The size of the largest tensor in @role that could be staged from @region. */
	size_t (*largest)(const struct gb_region *region, enum gb_role role);
	/* Hold at most @spare beyond what is held; take more only if @grow. The GPU is drained. */
	void (*fit)(struct gb_device *dev, size_t spare, bool grow);
	/* The region is about to be released. The GPU is drained. */
	void (*forget)(struct gb_region *region);
	/* The context and all its objects are gone. */
	void (*context_lost)(CUcontext ctx);
};

/* NULL until an adapter has called gb_accel_register(). */
extern const struct gb_accel_ops *gb_accel_ops;

struct gb_accel_needs gb_accel_needs(struct gb_device *dev, const struct gb_region *incoming);

/* The user has set no limit, and the program sizes itself by the driver's own figures. */
extern bool gb_headroom_is_lean;

/*
 * Says in each extent of @incoming where it goes, and moves colder memory out of its way unless a
 * capture is open. An @urgent request may use all of the reserve. False if it cannot fit.
 */
bool gb_make_room(struct gb_region *incoming, bool urgent);

/* Takes back what the driver's pools keep for reuse. Needs a context on @dev. */
void gb_reclaim_idle(struct gb_device *dev);

/* After the program's holdings have changed: schedules a settle if one would be worth it. */
void gb_holdings_changed(struct gb_device *dev);

/* Waits for the GPU and releases @region, or leaves that for later if a capture is open. */
CUresult gb_retire(struct gb_region *region);

/* Releases every region of a context that no longer exists. */
void gb_retire_context(CUcontext ctx);

CUresult gb_drain_context(CUcontext ctx);

/* Has @wait drain every context that can be using a region on @dev. The gate is closed. */
CUresult gb_drain(const struct gb_device *dev, CUresult (*wait)(CUcontext ctx));

/*
 * Settles a device that has regions, with the gate closed. Staging and the cache only shrink
 * unless @grow. No more extents move once @cancelled, which may be NULL, is set.
 */
void gb_settle(struct gb_device *dev, bool grow, const atomic_bool *cancelled);

/* Schedules a settle for the next launch outside a capture. Takes no lock. */
void gb_settle_soon(void);

/*
 * Called before each launch and capture, with no lock held. When one is due, a settle moves
 * memory back into free VRAM, restores the reserve, and sizes staging and the cache: late, when
 * the program has made its hottest allocations.
 */
void gb_settle_if_due(void);

#endif
