/*
 * A shrinker holds memory that it can give back, as a cache does. Such memory counts as free, and
 * is taken from it when the program allocates. There is one list of them, so the code that makes
 * room need not know of the fast path, the disk or the driver's pools.
 */
#ifndef GB_SHRINKER_H
#define GB_SHRINKER_H

#include "budget/device.h"
#include "policy/sizes.h"

/* What a shrinker holds. Each kind has one, which gets all that a plan can spare of it. */
enum gb_stock {
	GB_IDLE_VRAM,  /* it has no use, and goes before anything spills */
	GB_CACHE_VRAM, /* staging buffers and the expert cache */
	GB_CACHE_RAM,  /* the cache of the disk */
	GB_STOCKS,
};

struct gb_demand {
	size_t yielding; /* what it holds and can give back */
	size_t held;	 /* what it holds and cannot, because graphs may point at it */
	/* As in struct gb_limits, and beyond @held. */
	size_t dense_buffers, expert_buffers;
	size_t required; /* in place of those, where weights on disk cannot be read without */
	bool cache;
	bool settled; /* an engine has run a step, so most of the slack has no more use */
	/* For RAM: how much more it has a use for, and how much of @yielding is the pool's. */
	size_t wanted, pooled;
};

/* Only the first two functions are needed. */
struct gb_shrinker {
	/* @incoming is a region that is about to be placed, or NULL. */
	struct gb_demand (*count)(struct gb_device *dev, const struct gb_region *incoming);
	/*
	 * Holds at most @spare beyond what it cannot give back, and takes more only if @grow. This
	 * is called in a pause, but idle VRAM is asked for outside one first.
	 */
	void (*resize)(struct gb_device *dev, size_t spare, bool grow);
	/* A region has got its address, and is about to be backed. An error refuses it. */
	CUresult (*admit)(struct gb_region *region);
	/* It is off the device's lists or was never on them, and the GPU is not using it. */
	void (*forget)(struct gb_region *region);
	/* The context and all its objects are gone. The gate is closed. */
	void (*context_lost)(CUcontext ctx);
};

/* An entry is NULL until its owner has a use for it. */
extern const struct gb_shrinker *gb_shrinkers[GB_STOCKS];

struct gb_demand gb_demand_of(struct gb_device *dev, enum gb_stock stock,
			      const struct gb_region *incoming);

static inline size_t gb_yielding(struct gb_device *dev, enum gb_stock stock)
{
	return gb_demand_of(dev, stock, NULL).yielding;
}

/* How much of its slack a plan leaves empty, by the demand of GB_CACHE_VRAM. */
static inline size_t gb_slack_left(const struct gb_device *dev, struct gb_demand caches)
{
	return caches.settled ? gb_settled_slack(dev->slack) : dev->slack;
}

void gb_shrinker_resize(struct gb_device *dev, enum gb_stock stock, size_t spare, bool grow);

/*
 * The most RAM that a @cache should hold beyond its floor, as the machine is now; or SIZE_MAX. With
 * @pressing it is the higher one, above which a pause is worth while.
 */
size_t gb_cache_ceiling(struct gb_demand cache, bool pressing);

/* These call every shrinker that has the function. */
CUresult gb_shrinkers_admit(struct gb_region *region);
void gb_shrinkers_forget(struct gb_region *region);
void gb_shrinkers_lose_context(CUcontext ctx);

#endif
