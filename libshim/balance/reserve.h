/* The one way to make room for memory that is about to be taken. */
#ifndef GB_RESERVE_H
#define GB_RESERVE_H

#include "memory/region.h"

struct gb_need {
	enum gb_place place; /* GB_VRAM, GB_RAM, or GB_NOWHERE if any will do */
	size_t size;
	uint64_t rank; /* what is colder makes way; the default is that of scratch */
	/* In place of those, a new region. Each of its extents is told where it goes. */
	struct gb_region *region;

	bool use_slack; /* it is one of the late and hot allocations that the slack is kept for */
	bool optional;	/* the program's call does not fail without it */
};

/*
 * Collects garbage, shrinks caches and moves colder memory until @need fits, and says whether it
 * does. Needs a context on @dev. For RAM that the program pins itself, @dev is NULL. RAM is always
 * said to fit, because other processes can take it, and so only an attempt can tell.
 *
 * All that takes a pause. If none can be had, memory that can go anywhere is still said to fit, and
 * takes what room there is until a later rebalance. Only a need that fails otherwise waits at
 * length.
 */
bool gb_reserve(struct gb_device *dev, struct gb_need need);

/* The first step of that alone: takes back garbage, and the VRAM that the driver's pools keep. */
void gb_reclaim(struct gb_device *dev, enum gb_patience patience);

#endif
