/* Applies the plan of place.h to a device's extents: says in each where it should be. */
#ifndef GB_SURVEY_H
#define GB_SURVEY_H

#include "memory/region.h"
#include "policy/place.h"

struct gb_survey_entry {
	struct gb_region *region;
	struct gb_extent *extent;
};

struct gb_survey {
	struct gb_survey_entry *entries; /* every extent that can move, hottest first */
	size_t count;
	struct gb_plan plan;
	size_t more_ram;  /* than they hold now */
	size_t spare_ram; /* left for the caches of the disk */
};

/*
 * @incoming is a region that is not placed yet, or NULL. An @urgent request may use all of the
 * reserve. On success the caller frees survey->entries.
 */
bool gb_survey_take(struct gb_survey *survey, struct gb_device *dev, struct gb_region *incoming,
		    bool urgent);

#endif
