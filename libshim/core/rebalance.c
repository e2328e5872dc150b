#include "core/rebalance.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/size.h"
#include "core/gate.h"
#include "core/mempool.h"
#include "core/peers.h"
#include "core/place.h"
#include "core/ram.h"

/* The most launches for which freed VRAM stays empty. */
#define MAX_PATIENCE 1024

const struct gb_accel_ops *gb_accel_ops;

/* The launch at which to settle, counting from 1; 0 if there is nothing to do. */
static atomic_uint countdown;

struct entry {
	struct gb_region *region;
	struct gb_extent *extent;
};

struct survey {
	struct entry *entries; /* hottest first */
	size_t count;
	struct gb_plan plan;
};

struct gb_accel_needs gb_accel_needs(struct gb_device *dev, const struct gb_region *incoming)
{
	return gb_accel_ops ? gb_accel_ops->needs(dev, incoming) : (struct gb_accel_needs){ 0 };
}

/* Ties go to the older, so that equally hot extents do not trade places. */
static int hotter_first(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->extent->rank != b->extent->rank)
		return a->extent->rank < b->extent->rank ? -1 : 1;
	if (a->region != b->region)
		return a->region->id < b->region->id ? -1 : 1;
	return (a->extent > b->extent) - (a->extent < b->extent);
}

static void add_entries(struct survey *survey, struct gb_region *region)
{
	gb_for_each_extent(extent, region)
		if (!gb_extent_is_fixed(extent))
			survey->entries[survey->count++] = (struct entry){ region, extent };
}

/* RAM that the device's extents hold, and could give up. */
static size_t spilled_bytes(const struct gb_device *dev)
{
	size_t bytes = 0;

	gb_for_each_region(region, dev)
		gb_for_each_extent(extent, region)
			if (extent->backing.tier != &gb_tier_vram && !gb_extent_is_fixed(extent))
				bytes += extent->size;
	return bytes;
}

static struct gb_limits limits_of(struct gb_device *dev, const struct gb_region *incoming,
				  bool urgent)
{
	struct gb_accel_needs needs = gb_accel_needs(dev, incoming);
	size_t movable = sub_floor(dev->budget, dev->native + needs.held);
	size_t vram = sub_floor(movable, dev->reserve);

	return (struct gb_limits){
		.vram = vram,
		.overdraft = sub_floor(movable, urgent ? 0 : dev->reserve / 2) - vram,
		.ram = spilled_bytes(dev) + gb_ram_room(dev),
		.dense_buffers = needs.dense_buffers,
		.expert_buffers = needs.expert_buffers,
		.cache = needs.cache,
	};
}

/* On success the caller frees survey->entries. */
static bool take_survey(struct survey *survey, struct gb_device *dev, struct gb_region *incoming,
			bool urgent)
{
	struct gb_limits limits = limits_of(dev, incoming, urgent);
	size_t count = incoming ? incoming->count : 0;
	struct gb_piece *pieces;

	gb_for_each_region(region, dev)
		count += region->count;
	*survey = (struct survey){ .entries = calloc(count + 1, sizeof(*survey->entries)) };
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

	survey->plan = gb_place(pieces, survey->count, &limits);
	if (survey->plan.ram_bytes) {
		/* A self-test may take a backend, and its room, away. */
		limits.ram = gb_ram_usable(dev) ? spilled_bytes(dev) + gb_ram_room(dev) : 0;
		survey->plan = gb_place(pieces, survey->count, &limits);
	}
	for (size_t i = 0; i < survey->count; i++)
		survey->entries[i].extent->wants_vram = i < survey->plan.resident;
	free(pieces);
	return true;
}

static CUresult drain_context(CUcontext ctx)
{
	CUresult err = gb_cu.cuCtxPushCurrent_v2(ctx);

	if (err)
		return err;
	err = gb_cu.cuCtxSynchronize();
	gb_pop_context();
	return err;
}

/* Waits for every context that can be using a region on @dev. The gate is closed. */
static CUresult drain(const struct gb_device *dev)
{
	CUresult err = CUDA_SUCCESS;
	CUcontext last = NULL;

	for (struct gb_region *region = dev->regions; region && !err; region = region->next) {
		if (region->ctx != last)
			err = drain_context(region->ctx);
		last = region->ctx;
	}
	for (int i = 0; i < GB_MAX_DEVICES && dev->regions && !err; i++) {
		CUcontext peer = gb_peer_context(dev, i);

		if (peer)
			err = drain_context(peer);
	}
	return err;
}

static void release(struct gb_region *region)
{
	if (gb_accel_ops)
		gb_accel_ops->forget(region);
	gb_region_release(region);
}

/* Drains the device, and releases what was freed during a capture. False if nothing may move. */
static bool quiesce(struct gb_device *dev)
{
	if (gb_any_capture_open() || drain(dev))
		return false;
	for (struct gb_region *region = dev->regions, *next; region; region = next) {
		next = region->next;
		if (region->freed)
			release(region);
	}
	return true;
}

static bool move_if_misplaced(const struct entry *entry)
{
	struct gb_extent *extent = entry->extent;

	return extent->backing.tier &&
	       (extent->backing.tier == &gb_tier_vram) != extent->wants_vram &&
	       !gb_extent_move(entry->region, extent);
}

static void carry_out(struct gb_device *dev, const struct survey *survey, bool grow)
{
	bool progress = true;

	if (gb_accel_ops)
		gb_accel_ops->fit(dev, survey->plan.spare, false);

	/* Coldest first. When both tiers are nearly full, each pass makes room for the next. */
	while (progress) {
		progress = false;
		for (size_t i = survey->count; i--;)
			progress |= move_if_misplaced(&survey->entries[i]);
	}

	if (gb_accel_ops)
		gb_accel_ops->fit(dev, survey->plan.spare, grow);
}

bool gb_make_room(struct gb_region *incoming, bool urgent)
{
	struct gb_device *dev = incoming->dev;
	size_t before = dev->vram;
	struct survey survey;
	bool can_move, fits = false;

	gb_gate_close();
	can_move = quiesce(dev);
	if (take_survey(&survey, dev, incoming, urgent)) {
		size_t more_ram = sub_floor(survey.plan.ram_bytes, spilled_bytes(dev));

		/* All at once, or two processes could each take half of what both need. */
		fits = survey.plan.fits && (!more_ram || gb_ram_promise(more_ram));
		if (fits && can_move)
			carry_out(dev, &survey, false);
		free(survey.entries);
	}
	gb_gate_open();

	/* The last settle filled VRAM that the program wanted back: wait longer next time. */
	if (dev->grew && dev->vram < before) {
		dev->patience = (unsigned int)min_size(4 * (size_t)dev->patience, MAX_PATIENCE);
		dev->grew = false;
	}
	if (fits)
		gb_settle_soon();
	return fits;
}

void gb_reclaim_idle(struct gb_device *dev)
{
	gb_mempools_recount(dev);
	if (!dev->idle)
		return;
	/* A pool lets go only of memory whose free the host has seen to be complete. */
	gb_gate_close();
	if (!gb_any_capture_open())
		gb_cu.cuCtxSynchronize();
	gb_gate_open();
	gb_mempools_trim(dev);
	gb_device_refresh(dev);
}

static void settle_within(unsigned int launches)
{
	unsigned int due = countdown;

	while ((!due || due > launches) &&
	       !atomic_compare_exchange_weak(&countdown, &due, launches))
		;
}

void gb_settle_soon(void)
{
	settle_within(1);
}

void gb_holdings_changed(struct gb_device *dev)
{
	gb_ram_end_promise();
	gb_ram_announce(dev);
	if (!dev->regions)
		return;
	if (dev->vram + dev->reserve / 2 > dev->budget && dev->vram > dev->settled_vram)
		gb_settle_soon();
	else if (dev->ram && dev->vram + dev->reserve / 2 < dev->settled_vram)
		settle_within(dev->patience);
}

CUresult gb_retire(struct gb_region *region)
{
	struct gb_device *dev = region->dev;
	CUresult err = CUDA_SUCCESS;

	gb_gate_close();
	if (gb_any_capture_open()) {
		region->freed = true;
		gb_settle_soon();
	} else {
		err = drain(dev);
		if (!err)
			release(region);
	}
	gb_gate_open();

	/* Freed RAM can make the cache larger, as freed VRAM can. */
	if (dev->ram)
		settle_within(dev->patience);
	return err;
}

void gb_retire_context(CUcontext ctx)
{
	gb_gate_close();
	gb_captures_lost(ctx);
	if (gb_accel_ops)
		gb_accel_ops->context_lost(ctx);
	gb_for_each_device(dev) {
		for (struct gb_region *region = dev->regions, *next; region; region = next) {
			next = region->next;
			if (region->ctx != ctx)
				continue;
			gb_for_each_extent(extent, region)
				extent->backing.orphaned = true;
			release(region);
		}
	}
	gb_gate_open();
	gb_settle_soon();
}

static void settle(struct gb_device *dev)
{
	size_t before = dev->vram;
	struct survey survey;

	if (gb_cu.cuCtxPushCurrent_v2(dev->regions->ctx))
		return;
	gb_device_refresh(dev);
	if (quiesce(dev) && take_survey(&survey, dev, NULL, true)) {
		carry_out(dev, &survey, true);
		free(survey.entries);
		dev->grew = dev->vram > before;
		dev->settled_vram = dev->vram;
		gb_holdings_changed(dev);
		gb_info("GPU %d holds %s of VRAM, of a budget of %s, and %s of RAM", dev->ordinal,
			GB_SIZE(dev->vram), GB_SIZE(dev->budget), GB_SIZE(dev->ram));
	}
	gb_pop_context();
}

static bool count_down(void)
{
	unsigned int due = countdown;

	if (!due || gb_any_capture_open())
		return false;
	return atomic_compare_exchange_strong(&countdown, &due, due - 1) && due == 1;
}

void gb_settle_if_due(void)
{
	if (!count_down())
		return;

	pthread_mutex_lock(&gb_core_lock);
	gb_gate_close();
	if (gb_any_capture_open())
		gb_settle_soon();
	else
		gb_for_each_device(dev)
			if (dev->regions)
				settle(dev);
	gb_gate_open();
	pthread_mutex_unlock(&gb_core_lock);
}
