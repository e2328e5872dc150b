#include "balance/rebalance.h"

#include <stdlib.h>

#include "alloc/capacity.h"
#include "alloc/peers.h"
#include "balance/plan.h"
#include "balance/watch.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "budget/mempool.h"
#include "budget/ram.h"
#include "memory/disk.h"
#include "memory/gate.h"
#include "status/publish.h"

/* The most launches for which freed VRAM stays empty. */
#define MAX_PATIENCE 1024

const struct gb_accel_ops *gb_accel_ops;
bool gb_headroom_is_lean;

/* The launch at which to settle, counting from 1; 0 if there is nothing to do. */
static atomic_uint countdown;

struct gb_accel_needs gb_accel_needs(struct gb_device *dev, const struct gb_region *incoming)
{
	return gb_accel_ops ? gb_accel_ops->needs(dev, incoming) : (struct gb_accel_needs){ 0 };
}

CUresult gb_drain_context(CUcontext ctx)
{
	CUresult err = gb_cu.cuCtxPushCurrent_v2(ctx);

	if (err)
		return err;
	err = gb_cu.cuCtxSynchronize();
	gb_pop_context();
	return err;
}

CUresult gb_drain(const struct gb_device *dev, CUresult (*wait)(CUcontext ctx))
{
	CUresult err = CUDA_SUCCESS;
	CUcontext last = NULL;

	for (struct gb_region *region = dev->regions; region && !err; region = region->next) {
		if (region->ctx != last)
			err = wait(region->ctx);
		last = region->ctx;
	}
	for (int i = 0; i < GB_MAX_DEVICES && dev->regions && !err; i++) {
		CUcontext peer = gb_peer_context(dev, i);

		if (peer)
			err = wait(peer);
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
	if (gb_any_capture_open() || gb_drain(dev, gb_drain_context))
		return false;
	for (struct gb_region *region = dev->regions, *next; region; region = next) {
		next = region->next;
		if (region->freed)
			release(region);
	}
	return true;
}

static bool move_if_misplaced(const struct gb_survey_entry *entry)
{
	return gb_extent_is_misplaced(entry->extent) &&
	       !gb_extent_move(entry->region, entry->extent);
}

static void carry_out(struct gb_device *dev, const struct gb_survey *survey, bool grow,
		      const atomic_bool *cancelled)
{
	bool progress = true;

	if (gb_accel_ops)
		gb_accel_ops->fit(dev, survey->plan.spare, false);
	gb_disk_fit(dev, survey->spare_ram, false);

	/* Coldest first. When all tiers are nearly full, each pass makes room for the next. */
	while (progress) {
		progress = false;
		for (size_t i = survey->count; i-- && !(cancelled && *cancelled);)
			progress |= move_if_misplaced(&survey->entries[i]);
	}

	if (gb_accel_ops)
		gb_accel_ops->fit(dev, survey->plan.spare, grow);
	gb_disk_fit(dev, survey->spare_ram, grow);
}

/*
 * A program that holds more than the whole card has kept no margin, and the shim would fill all but
 * the lean headroom for it. Not by what has spilled, which may have been given to another program.
 */
static void choose_headroom(struct gb_device *dev, size_t incoming)
{
	size_t before = dev->headroom;
	struct gb_accel_needs needs;
	struct gb_card card;

	if (!gb_headroom_is_lean)
		return;
	needs = gb_accel_needs(dev, NULL);
	if (dev->vram + dev->ram + dev->borrowed + incoming <=
	    dev->total + dev->fixed_ram + dev->idle + needs.held + needs.yielding)
		dev->headroom = gb_options.headroom;
	else if (before == gb_options.headroom && gb_card_describe(&card, dev->ordinal))
		dev->headroom = gb_headroom(&card, GB_UNSET, GB_UNSET);
	dev->budget = sub_floor(dev->budget + before, dev->headroom);
}

bool gb_make_room(struct gb_region *incoming, bool urgent)
{
	struct gb_device *dev = incoming->dev;
	size_t before = dev->vram;
	struct gb_survey survey;
	bool can_move, fits = false;

	choose_headroom(dev, incoming->range.size);
	gb_gate_close();
	can_move = quiesce(dev);
	if (gb_survey_take(&survey, dev, incoming, urgent)) {
		/* All at once, or two processes could each take half of what both need. */
		fits = survey.plan.fits && (!survey.more_ram || gb_ram_promise(survey.more_ram));
		if (fits && can_move)
			carry_out(dev, &survey, false, NULL);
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
	if (dev->ram > dev->fixed_ram || dev->borrowed)
		gb_announce_spill(dev);
	gb_publish();
	gb_watch_start(dev);
	if (!dev->regions)
		return;
	if (dev->vram + dev->slack / 2 > dev->budget && dev->vram > dev->settled_vram)
		gb_settle_soon();
	else if ((dev->ram || dev->borrowed) && dev->vram + dev->slack / 2 < dev->settled_vram)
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
		err = gb_drain(dev, gb_drain_context);
		if (!err)
			release(region);
	}
	gb_gate_open();
	gb_publish();

	/* Freed RAM can make the cache larger, as freed VRAM can. */
	if (dev->ram || dev->borrowed)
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
	gb_publish();
	gb_settle_soon();
}

void gb_settle(struct gb_device *dev, bool grow, const atomic_bool *cancelled)
{
	size_t before = dev->vram, budget;
	struct gb_survey survey;
	bool planned;

	if (gb_cu.cuCtxPushCurrent_v2(dev->regions->ctx))
		return;
	choose_headroom(dev, 0);
	gb_device_refresh(dev);

	/* The ceiling binds only the plan: no allocation is to fail because of it. */
	budget = dev->budget;
	dev->budget = min_size(budget, gb_watch_ceiling(dev));
	planned = quiesce(dev) && gb_survey_take(&survey, dev, NULL, true);
	if (planned) {
		carry_out(dev, &survey, grow, cancelled);
		free(survey.entries);
	}
	gb_watch_settled(dev, planned && grow);
	dev->budget = budget;

	if (planned) {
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
	gb_watch_launch();
	if (!count_down())
		return;

	pthread_mutex_lock(&gb_core_lock);
	gb_gate_close();
	if (gb_any_capture_open())
		gb_settle_soon();
	else
		gb_for_each_device(dev)
			if (dev->regions)
				gb_settle(dev, true, NULL);
	gb_gate_open();
	pthread_mutex_unlock(&gb_core_lock);
}
