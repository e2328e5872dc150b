#include "balance/plan.h"

#include <stdlib.h>

#include "balance/rebalance.h"
#include "budget/loans.h"
#include "budget/ram.h"
#include "memory/disk.h"

/* Ties go to the older, so that equally hot extents do not trade places. */
static int hotter_first(const void *left, const void *right)
{
	const struct gb_survey_entry *a = left, *b = right;

	if (a->extent->rank != b->extent->rank)
		return a->extent->rank < b->extent->rank ? -1 : 1;
	if (a->region != b->region)
		return a->region->id < b->region->id ? -1 : 1;
	return (a->extent > b->extent) - (a->extent < b->extent);
}

static void add_entries(struct gb_survey *survey, struct gb_region *region)
{
	gb_for_each_extent(extent, region)
		if (!gb_extent_is_fixed(extent))
			survey->entries[survey->count++] =
				(struct gb_survey_entry){ region, extent };
}

/* What the device's extents hold of @lender's VRAM, or with NULL of RAM, and could give up. */
static size_t held_of(const struct gb_device *dev, const struct gb_device *lender)
{
	size_t bytes = 0;

	gb_for_each_region(region, dev)
		gb_for_each_extent(extent, region)
			if (gb_extent_is_in(extent, lender) && !gb_extent_is_fixed(extent))
				bytes += extent->size;
	return bytes;
}

/* All that is outside VRAM, of which @ram is RAM. */
static size_t outside_room(const struct gb_device *dev, size_t ram)
{
	return sub_floor(ram + dev->borrowed + gb_loans_room(dev), gb_loans_waste(dev));
}

static struct gb_limits limits_of(const struct gb_device *dev, struct gb_accel_needs needs,
				  bool urgent)
{
	size_t movable = sub_floor(dev->budget, dev->native + needs.held + needs.required);
	size_t vram = sub_floor(movable, dev->slack);

	return (struct gb_limits){
		.vram = vram,
		.overdraft = sub_floor(movable, urgent ? 0 : dev->slack / 2) - vram,
		.dense_buffers = needs.dense_buffers,
		.expert_buffers = needs.expert_buffers,
		.cache = needs.cache,
	};
}

struct outside_tier {
	const struct gb_device *lender; /* NULL for RAM */
	size_t room;
};

/* Fastest first. Returns how many there are. */
static size_t list_outside(struct gb_device *dev, size_t ram, struct outside_tier *tiers)
{
	size_t count = 0;

	for (int before_ram = 1; before_ram >= 0; before_ram--) {
		gb_for_each_loan(loan, dev)
			if (loan->works && loan->before_ram == before_ram)
				tiers[count++] =
					(struct outside_tier){ loan->lender,
							       held_of(dev, loan->lender) +
								       gb_loan_room(loan) };
		if (before_ram)
			tiers[count++] = (struct outside_tier){ NULL, ram };
	}
	return count;
}

/* Gives each extent that leaves VRAM the fastest tier that has room. Returns the RAM they take. */
static size_t spread(const struct gb_survey *survey, struct gb_device *dev, size_t ram)
{
	struct outside_tier tiers[GB_MAX_DEVICES + 1];
	size_t count = list_outside(dev, ram, tiers), in_ram = 0;

	for (size_t i = 0; i < survey->count; i++) {
		struct gb_extent *extent = survey->entries[i].extent;

		extent->wants_vram = i < survey->plan.resident;
		extent->wants_lender = NULL;
		if (extent->wants_vram)
			continue;
		for (struct outside_tier *tier = tiers; tier < tiers + count; tier++) {
			if (tier->room < extent->size || (tier->lender && extent->keeps_kind))
				continue;
			tier->room -= extent->size;
			extent->wants_lender = tier->lender;
			break;
		}
		in_ram += extent->wants_lender ? 0 : extent->size;
	}
	return in_ram;
}

/* Returns the RAM that the plan takes, of the @ram that there is. */
static size_t plan(struct gb_survey *survey, struct gb_device *dev, const struct gb_piece *pieces,
		   struct gb_limits limits, size_t ram)
{
	limits.ram = outside_room(dev, ram);
	survey->plan = gb_place(pieces, survey->count, &limits);
	return spread(survey, dev, ram);
}

bool gb_survey_take(struct gb_survey *survey, struct gb_device *dev, struct gb_region *incoming,
		    bool urgent)
{
	struct gb_accel_needs needs = gb_accel_needs(dev, incoming);
	struct gb_limits limits = limits_of(dev, needs, urgent);
	size_t count = incoming ? incoming->count : 0, floor = incoming ? incoming->cache_floor : 0;
	size_t held = held_of(dev, NULL) + gb_disk_yielding(dev), room, ram;
	struct gb_piece *pieces;

	gb_for_each_region(region, dev)
		count += region->count;
	*survey = (struct gb_survey){ .entries = calloc(count + 1, sizeof(*survey->entries)) };
	pieces = calloc(count + 1, sizeof(*pieces));
	if (!survey->entries || !pieces) {
		free(survey->entries);
		free(pieces);
		return false;
	}

	gb_for_each_region(region, dev)
		add_entries(survey, region);
	if (incoming)
		add_entries(survey, incoming);
	qsort(survey->entries, survey->count, sizeof(*survey->entries), hotter_first);
	for (size_t i = 0; i < survey->count; i++)
		pieces[i] = (struct gb_piece){ survey->entries[i].extent->size,
					       survey->entries[i].extent->rank };

	room = sub_floor(held + gb_ram_room(dev), floor);
	ram = plan(survey, dev, pieces, limits, room);
	/* A self-test may take a backend, and its room, away. */
	if (ram) {
		room = gb_ram_usable(dev) ? sub_floor(held + gb_ram_room(dev), floor) : 0;
		ram = plan(survey, dev, pieces, limits, room);
	}
	survey->plan.spare += needs.required;
	survey->more_ram = sub_floor(ram + floor, held);
	survey->spare_ram = sub_floor(room, ram);
	free(pieces);
	return true;
}
