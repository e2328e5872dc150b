#include "balance/reserve.h"

#include "balance/paging.h"
#include "balance/plan.h"
#include "balance/state.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/shrinker.h"
#include "budget/spares.h"
#include "memory/extent.h"
#include "memory/write_ahead.h"

void gb_reclaim(struct gb_device *dev, enum gb_patience patience)
{
	gb_mempools_recount(dev);
	if (!dev->idle && !gb_any_garbage(NULL))
		return;
	/* Other devices' garbage holds RAM, and VRAM that they could lend. */
	gb_collect_garbage(patience);
	gb_shrinker_resize(dev, GB_IDLE_VRAM, 0, false);
	if (dev->idle && !gb_pause(dev, patience)) {
		gb_shrinker_resize(dev, GB_IDLE_VRAM, 0, false);
		gb_unpause();
	}
	gb_device_refresh(dev);
}

/* Again after each pause, because the garbage that it collects leaves spares. */
static void yield_spares(size_t size)
{
	gb_for_each_device(holder)
		gb_spares_yield(holder, size);
}

/* With no device, the RAM is the program's own to pin, and comes from no backend. */
static size_t ram_lacking(const struct gb_device *dev, size_t size)
{
	return sub_floor(size, dev ? gb_ram_room(dev) : gb_ram_budget_left());
}

/* All devices share the RAM budget, so any of them can give. */
static void reserve_ram(const struct gb_device *dev, size_t size)
{
	gb_for_each_device(holder) {
		size_t held = gb_yielding(holder, GB_CACHE_RAM);

		if (gb_unhooked || (!held && !holder->garbage) || !ram_lacking(dev, size) ||
		    gb_pause(holder, GB_AT_LENGTH))
			continue;
		yield_spares(size);
		held = gb_yielding(holder, GB_CACHE_RAM);
		gb_shrinker_resize(holder, GB_CACHE_RAM, sub_floor(held, ram_lacking(dev, size)),
				   false);
		gb_unpause();
		/* Whole chunks have gone, and the request may fail even so. */
		gb_rebalance_soon(holder);
	}
}

static enum gb_patience patience_for(const struct gb_device *dev, const struct gb_need *need)
{
	size_t room = sub_floor(dev->budget, dev->vram + (need->use_slack ? 0 : dev->slack));

	if (need->place != GB_VRAM && need->size > room)
		room += gb_ram_room(dev) + gb_loans_room(dev);
	return need->optional || need->size <= room ? GB_IF_CONVENIENT : GB_AT_LENGTH;
}

/* The RAM is promised all at once, or two processes could each take half of what both need. */
static bool try_plan(struct gb_plan *plan, struct gb_device *dev, const struct gb_need *need)
{
	yield_spares(need->size);
	gb_plan_make(plan, dev, need->region, need->use_slack);
	return plan->cut.fits && (!plan->more_ram || gb_ram_promise(plan->more_ram));
}

/* Nothing is refused on the word of an old probe. */
static bool plan_fits(struct gb_plan *plan, struct gb_device *dev, const struct gb_need *need)
{
	if (try_plan(plan, dev, need))
		return true;
	gb_ram_room_forget(dev);
	return dev->pages && try_plan(plan, dev, need);
}

/* A framework allocates often, and should not wait for a pause that has nothing to do. */
static bool is_settled(const struct gb_plan *plan, const struct gb_need *need)
{
	return need->region && need->region->paged && LIST_EMPTY(&plan->dev->described) &&
	       !gb_plan_needs_pause(plan);
}

/* What is needed is in the ranking. */
static bool make_room(struct gb_plan *plan, struct gb_device *dev, const struct gb_need *need,
		      enum gb_patience patience)
{
	size_t before = dev->vram;
	bool fits = plan_fits(plan, dev, need);

	if (fits && gb_plan_needs_pause(plan) &&
	    !gb_pause_to_evict(dev, patience, plan->cut.resident)) {
		/*
		 * Other threads may have captured graphs until the gate closed, which fixes memory.
		 */
		fits = plan_fits(plan, dev, need);
		if (fits)
			gb_plan_carry_out(plan, false, NULL);
		gb_unpause();
	}
	if (dev->vram < before)
		gb_program_took_vram(dev);
	if (fits && !is_settled(plan, need))
		gb_rebalance_soon(dev);
	return fits;
}

static bool reserve_for_region(struct gb_device *dev, const struct gb_need *need,
			       enum gb_patience patience)
{
	struct gb_plan plan;
	bool fits;

	if (need->region->paged)
		gb_paging_before_allocating(dev);
	gb_for_each_extent(extent, need->region)
		gb_extent_rank(extent);
	fits = make_room(&plan, dev, need, patience);
	gb_for_each_extent(extent, need->region)
		if (extent->piece.size)
			extent->first_place = gb_plan_place_of(&plan, &extent->piece);
	gb_for_each_extent(extent, need->region)
		gb_extent_unrank(extent);
	return fits;
}

static bool reserve_bytes(struct gb_device *dev, const struct gb_need *need,
			  enum gb_patience patience)
{
	struct gb_piece piece = { .size = round_up(need->size, dev->granule),
				  .rank = need->rank,
				  .age = gb_new_id(),
				  .divisible = true };
	struct gb_plan plan;
	bool fits;

	gb_ranking_add(&dev->ranking, &piece);
	fits = make_room(&plan, dev, need, patience);
	if (need->place == GB_VRAM)
		fits = gb_vram_has_room(dev, need->size) &&
		       (need->use_slack || (fits && gb_plan_place_of(&plan, &piece) == GB_VRAM));
	gb_ranking_remove(&dev->ranking, &piece);
	return fits;
}

static bool is_met(const struct gb_device *dev, const struct gb_need *need)
{
	return need->place == GB_VRAM && need->use_slack && gb_vram_has_room(dev, need->size);
}

static bool attempt(struct gb_device *dev, const struct gb_need *need, enum gb_patience patience)
{
	gb_reclaim(dev, patience);
	if (is_met(dev, need) || (need->place == GB_VRAM && need->size > dev->budget))
		return is_met(dev, need);
	gb_choose_headroom(dev, round_up(need->size, dev->granule));
	return need->region ? reserve_for_region(dev, need, patience) :
			      reserve_bytes(dev, need, patience);
}

bool gb_reserve(struct gb_device *dev, struct gb_need need)
{
	enum gb_patience patience;

	gb_assert_held(GB_RANK_CORE);
	if (need.region)
		need.size = need.region->range.size;
	yield_spares(need.size);
	if (need.place == GB_RAM) {
		reserve_ram(dev, need.size);
		return true;
	}
	if (is_met(dev, &need) || gb_unhooked)
		return is_met(dev, &need);

	patience = patience_for(dev, &need);
	if (attempt(dev, &need, patience))
		return true;
	/* That patience came from a rough sum, and what is lacking may be only a pause away. */
	return patience != GB_AT_LENGTH && !need.optional && (dev->idle || gb_any_garbage(NULL)) &&
	       attempt(dev, &need, GB_AT_LENGTH);
}
