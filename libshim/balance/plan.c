#include "balance/plan.h"

#include "balance/graphs.h"
#include "base/log.h"
#include "budget/backends.h"
#include "budget/loans.h"
#include "budget/shrinker.h"
#include "budget/spares.h"
#include "cuda/unseen.h"
#include "memory/exchange.h"
#include "memory/extent.h"

/* With so many times a request's size free a moment ago, RAM is not probed again for it. */
#define AMPLE 4

/*
 * A program that holds more than the whole card has kept no margin, and the shim would fill all but
 * the lean headroom for it. What has spilled does not tell, as it may have been given to another
 * program.
 */
void gb_choose_headroom(struct gb_device *dev, size_t incoming)
{
	size_t before = dev->headroom;
	struct gb_demand caches;
	struct gb_card card;

	if (!gb_headroom_is_lean)
		return;
	caches = gb_demand_of(dev, GB_CACHE_VRAM, NULL);
	if (dev->vram + dev->ram + dev->borrowed + incoming <=
	    dev->total + dev->fixed_ram + dev->idle + caches.held + caches.yielding)
		dev->headroom = gb_options.headroom;
	else if (before == gb_options.headroom && gb_card_describe(&card, dev->ordinal))
		dev->headroom = gb_headroom(&card, GB_UNSET, GB_UNSET);
	dev->budget = sub_floor(dev->budget + before, dev->headroom);
}

/* A capture fixes extents from inside the gate, where it cannot change the ranking. */
static void drop_fixed(struct gb_device *dev)
{
	if (!atomic_exchange(&dev->ranking_is_stale, false))
		return;
	gb_for_each_region(region, dev)
		gb_for_each_extent(extent, region)
			if (extent->keeps_kind)
				gb_extent_rank(extent);
}

static struct gb_limits limits_of(const struct gb_device *dev, struct gb_demand caches,
				  bool use_slack)
{
	size_t movable = sub_floor(dev->budget, dev->native + caches.held + caches.required);
	size_t vram = sub_floor(movable, gb_slack_left(dev, caches));

	return (struct gb_limits){
		.vram = vram,
		.overdraft = sub_floor(movable, vram + (use_slack ? 0 : dev->slack / 2)),
		.dense_buffers = caches.dense_buffers,
		.expert_buffers = caches.expert_buffers,
		.cache = caches.cache,
	};
}

/* Gives @place the next extents, of which the lendable fit in @room. Returns the size of those. */
static size_t add_zone(struct gb_plan *plan, enum gb_place place, size_t room)
{
	const struct gb_ranking *ranking = &plan->dev->ranking;
	size_t start = plan->zones[plan->count - 1].end;
	size_t before = gb_ranking_lendable_before(ranking, start);
	size_t end =
		gb_ranking_cut_before(ranking, gb_ranking_after_lendable(ranking, before + room));

	plan->zones[plan->count++] = (struct gb_zone){ place, start, end };
	return gb_ranking_lendable_before(ranking, end) - before;
}

static size_t unlendable_after(const struct gb_ranking *ranking, size_t at)
{
	size_t size = gb_ranking_size(ranking);

	return size - at -
	       (gb_ranking_lendable_before(ranking, size) -
		gb_ranking_lendable_before(ranking, at));
}

static void add_loans(struct gb_plan *plan, bool before_ram)
{
	gb_for_each_loan(loan, plan->dev) {
		enum gb_place place = GB_LENDER + loan->lender->ordinal;

		if (loan->works && loan->before_ram == before_ram)
			add_zone(plan, place, plan->dev->ranking.held[place] + gb_loan_room(loan));
	}
}

/* Returns the RAM that the plan takes, of the @ram that there is. */
static size_t cut_zones(struct gb_plan *plan, struct gb_limits limits, size_t ram)
{
	const struct gb_device *dev = plan->dev;
	size_t taken;

	limits.ram = sub_floor(ram + dev->borrowed + gb_loans_room(dev), gb_loans_waste(dev));
	plan->cut = gb_cut_ranking(&dev->ranking, &limits);
	plan->zones[0] = (struct gb_zone){ GB_VRAM, 0, plan->cut.resident };
	plan->count = 1;
	/* These take RAM in whichever zone they are. Those that find none stay in VRAM. */
	taken = min_size(unlendable_after(&dev->ranking, plan->cut.resident), ram);
	add_loans(plan, true);
	taken += add_zone(plan, GB_RAM, ram - taken);
	add_loans(plan, false);
	/* A lender that has not passed its test was counted on, and takes nothing yet. */
	return taken + add_zone(plan, GB_RAM, gb_ranking_size(&dev->ranking));
}

static size_t ram_room(const struct gb_device *dev, const struct gb_region *incoming)
{
	size_t room;

	if (!dev->pages || (incoming && !incoming->paged))
		return gb_ram_room(dev);
	room = gb_ram_room_lately(dev);
	return incoming && room / AMPLE < incoming->range.size ? gb_ram_room(dev) : room;
}

/*
 * VRAM that a framework has just freed is mostly wanted again by its next few tensors. So a plan
 * for one of those leaves the rest of it empty, unless RAM is short.
 */
static void leave_room_for_the_next(struct gb_limits *limits, const struct gb_device *dev)
{
	const size_t *held = dev->ranking.held;
	size_t unused = sub_floor(limits->vram, held[GB_VRAM] + held[GB_NOWHERE] + dev->asked);

	limits->vram -= unused;
	limits->overdraft += unused;
}

void gb_plan_make(struct gb_plan *plan, struct gb_device *dev, const struct gb_region *incoming,
		  bool use_slack)
{
	struct gb_demand caches = gb_demand_of(dev, GB_CACHE_VRAM, incoming);
	struct gb_demand disk = gb_demand_of(dev, GB_CACHE_RAM, incoming);
	struct gb_limits limits = limits_of(dev, caches, use_slack);
	size_t held, room, ram;

	drop_fixed(dev);
	if (dev->pages && LIST_EMPTY(&dev->described) && (incoming ? incoming->paged : dev->asked))
		leave_room_for_the_next(&limits, dev);
	plan->dev = dev;
	held = dev->ranking.held[GB_RAM] + disk.yielding;
	room = sub_floor(held + ram_room(dev, incoming), disk.required);
	ram = cut_zones(plan, limits, room);
	/* A self-test may take a backend, and its room, away. */
	if (ram) {
		bool usable = gb_ram_usable(dev, GB_IF_CONVENIENT);

		/* If the test was only put off, all the slack goes before it is waited for. */
		if (!usable && !gb_may_wait(dev->ordinal, GB_IF_CONVENIENT)) {
			limits = limits_of(dev, caches, true);
			cut_zones(plan, limits, 0);
			usable = !plan->cut.fits && gb_ram_usable(dev, GB_AT_LENGTH);
		}
		room = usable ? sub_floor(held + ram_room(dev, incoming), disk.required) : 0;
		ram = cut_zones(plan, limits, room);
	}
	plan->cut.spare += caches.required;
	plan->more_ram = sub_floor(ram + disk.required, held);
	plan->spare_ram = min_size(sub_floor(room, ram), gb_cache_ceiling(disk, false));
	plan->shrinks = caches.yielding > plan->cut.spare || disk.yielding > plan->spare_ram;
}

enum gb_place gb_plan_place_of(const struct gb_plan *plan, const struct gb_piece *piece)
{
	size_t end = gb_ranking_start(&plan->dev->ranking, piece) + piece->size;
	const struct gb_zone *zone = plan->zones;

	while (zone->end < end)
		zone++;
	return zone->place;
}

static enum gb_place place_in(const struct gb_zone *zone, const struct gb_piece *piece)
{
	return zone->place >= GB_LENDER && piece->unlendable ? GB_RAM : zone->place;
}

static bool is_held(struct gb_piece *piece)
{
	return !piece->divisible && gb_graph_holds(container_of(piece, struct gb_extent, piece));
}

/*
 * Asked before each move. A library that is loaded during one has no work ready before it ends, as
 * the allocations and copies that prepare such work wait for the pause.
 */
static bool may_move(void)
{
	const char *worker = gb_unseen_worker();

	if (worker)
		gb_notice_once(
			"this program uses %s, whose work GreenBoost cannot see, so its memory "
			"stays where it was first put",
			worker);
	return !worker;
}

/* The coldest piece of @zone before *@end that has to move, or NULL. */
static struct gb_piece *next_to_move(const struct gb_plan *plan, const struct gb_zone *zone,
				     size_t *end)
{
	struct gb_piece *piece;

	do
		piece = gb_ranking_misplaced(&plan->dev->ranking, zone->start, end, zone->place);
	while (piece && (piece->place == place_in(zone, piece) || is_held(piece)));
	return piece && may_move() ? piece : NULL;
}

bool gb_plan_needs_pause(const struct gb_plan *plan)
{
	for (const struct gb_zone *zone = plan->zones; zone < plan->zones + plan->count; zone++)
		if (next_to_move(plan, zone, &(size_t){ zone->end }))
			return true;
	return plan->shrinks;
}

/* The coldest go first, to make room for the hotter. Returns whether any has moved. */
static bool move_misplaced(const struct gb_plan *plan, const atomic_bool *cancelled)
{
	bool moved = false;

	for (size_t i = plan->count; i--;) {
		const struct gb_zone *zone = &plan->zones[i];
		size_t end = zone->end;
		struct gb_piece *piece;

		while (!(cancelled && *cancelled) && (piece = next_to_move(plan, zone, &end)))
			moved |= !gb_extent_move(container_of(piece, struct gb_extent, piece),
						 place_in(zone, piece));
	}
	return moved;
}

/* Where an exchange has got to in one zone. @next has found no room yet. */
struct cursor {
	struct gb_zone zone;
	size_t end;
	struct gb_piece *next;
};

static bool start_next(const struct gb_plan *plan, struct gb_exchange *exchange,
		       struct cursor *cursor)
{
	while (cursor->next || (cursor->next = next_to_move(plan, &cursor->zone, &cursor->end))) {
		struct gb_extent *extent = container_of(cursor->next, struct gb_extent, piece);
		bool suits = gb_extent_is_exchangeable(extent);

		if (suits && !gb_exchange_start(exchange, extent))
			return false;
		cursor->next = NULL;
		if (suits)
			return true;
	}
	return false;
}

/* Paged memory moves in every step, so it has a faster way. That knows of no lenders. */
static void exchange_misplaced(const struct gb_plan *plan, const atomic_bool *cancelled)
{
	size_t cut = plan->cut.resident, size = gb_ranking_size(&plan->dev->ranking);
	struct cursor in = { { GB_VRAM, 0, cut }, cut, NULL };
	struct cursor out = { { GB_RAM, cut, size }, size, NULL };
	struct gb_exchange exchange;

	if (!gb_paged_regions || plan->dev->loan_count || !gb_plan_needs_pause(plan) ||
	    !gb_exchange_begin(&exchange, plan->dev))
		return;
	while (!(cancelled && *cancelled)) {
		bool started = start_next(plan, &exchange, &in);

		started |= start_next(plan, &exchange, &out);
		if (!started && !gb_exchange_finish_one(&exchange))
			break;
	}
	gb_exchange_end(&exchange);
}

static void resize_shrinkers(const struct gb_plan *plan, bool grow)
{
	gb_shrinker_resize(plan->dev, GB_CACHE_VRAM, plan->cut.spare, grow);
	gb_shrinker_resize(plan->dev, GB_CACHE_RAM, plan->spare_ram, grow);
}

void gb_plan_carry_out(const struct gb_plan *plan, bool grow, const atomic_bool *cancelled)
{
	gb_graphs_recount(plan->dev);
	resize_shrinkers(plan, false);
	exchange_misplaced(plan, cancelled);
	/* When all places are nearly full, each pass makes room for the next. */
	while (move_misplaced(plan, cancelled))
		;
	resize_shrinkers(plan, grow);
}
