/*
 * A plan cuts a device's ranking into zones: the hottest extents belong in VRAM, and the rest in
 * the other places, the fastest first. What is left over goes to the shrinkers.
 */
#ifndef GB_PLAN_H
#define GB_PLAN_H

#include "memory/region.h"
#include "policy/place.h"

struct gb_zone {
	enum gb_place place;
	size_t start, end; /* positions in the ranking */
};

/* It holds only for as long as the ranking does not gain, lose or reorder an extent. */
struct gb_plan {
	struct gb_device *dev;
	struct gb_cut cut;
	struct gb_zone zones[GB_PLACES];
	size_t count;
	size_t more_ram;  /* than the device holds now */
	size_t spare_ram; /* for the cache of the disk */
	bool shrinks;	  /* a cache holds more than is spared for it */
};

/*
 * @incoming is a region that is in the ranking and is not placed yet, or NULL. If RAM is full, the
 * plan may take half of the slack, or all of it if it is to @use_slack.
 */
void gb_plan_make(struct gb_plan *plan, struct gb_device *dev, const struct gb_region *incoming,
		  bool use_slack);

/* Where it puts the end of @piece. */
enum gb_place gb_plan_place_of(const struct gb_plan *plan, const struct gb_piece *piece);

/* Whether anything has to move or to shrink for it. */
bool gb_plan_needs_pause(const struct gb_plan *plan);

/* In a pause. Shrinkers may also @grow. Nothing more moves once @cancelled, if given, is set. */
void gb_plan_carry_out(const struct gb_plan *plan, bool grow, const atomic_bool *cancelled);

/* Before a plan for which the program is about to hold @incoming more. */
void gb_choose_headroom(struct gb_device *dev, size_t incoming);

#endif
