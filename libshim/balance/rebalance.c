#include "balance/rebalance.h"

#include "balance/plan.h"
#include "balance/state.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "budget/budget.h"
#include "budget/gate.h"
#include "budget/shrinker.h"
#include "budget/spares.h"
#include "cuda/captures.h"
#include "memory/write_ahead.h"
#include "status/progress.h"
#include "status/publish.h"

atomic_bool gb_exiting, gb_launched;
atomic_int gb_contexts_ending;

static uint64_t newest_region(const struct gb_device *dev)
{
	return LIST_EMPTY(&dev->regions) ? 0 : LIST_FIRST(&dev->regions)->id;
}

/* There is none while weights on disk still lack the buffers without which they cannot be read. */
size_t gb_ceiling(struct gb_device *dev)
{
	const struct gb_balance *balance = &gb_balances[dev->ordinal];

	if (!balance->capped || (newest_region(dev) > balance->sized &&
				 gb_demand_of(dev, GB_CACHE_VRAM, NULL).required))
		return SIZE_MAX;
	return balance->ceiling;
}

static void note_result(struct gb_device *dev, size_t before, bool urgent)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];

	balance->grew = dev->vram > before;
	balance->vram = dev->vram;
	gb_backoff_rebalanced(&balance->backoff, dev->vram, dev->budget);
	if (urgent && balance->squeezed && dev->vram < before)
		gb_notice_once(
			"GPU %d was short of free VRAM, which another program or CUDA itself has "
			"taken, so %s was vacated; it will be used again when there is room "
			"(--headroom sets how much stays free)",
			dev->ordinal, GB_SIZE(before - dev->vram));
}

/* In a pause, and in a context on @dev. */
static void follow_fresh_plan(struct gb_device *dev, bool grow, bool urgent)
{
	size_t before = dev->vram, budget;
	uint64_t start = gb_now();
	struct gb_plan plan;

	if (urgent) {
		gb_shrinker_resize(dev, GB_IDLE_VRAM, 0, false);
		gb_spares_yield(dev, SIZE_MAX);
	}
	gb_choose_headroom(dev, 0);
	gb_device_refresh(dev);

	/* The ceiling binds only the plan: no allocation is to fail because of it. */
	budget = dev->budget;
	dev->budget = min_size(budget, gb_ceiling(dev));
	gb_plan_make(&plan, dev, NULL, true);
	gb_plan_carry_out(&plan, grow, &gb_exiting);
	dev->asked = 0;
	if (grow)
		gb_balances[dev->ordinal].sized = newest_region(dev);
	note_result(dev, before, urgent);
	dev->budget = budget;
	gb_info("GPU %d holds %s of VRAM, of a budget of %s, and %s of RAM, after %llu ms",
		dev->ordinal, GB_SIZE(dev->vram), GB_SIZE(dev->budget), GB_SIZE(dev->ram),
		(unsigned long long)(gb_now() - start));
}

void gb_rebalance(struct gb_device *dev, bool at_launch, enum gb_patience patience)
{
	bool urgent = gb_balances[dev->ordinal].state == GB_URGENT;
	CUresult err;

	if (LIST_EMPTY(&dev->regions) && !dev->garbage) {
		gb_rebalance_begins(dev, true);
		return;
	}
	err = gb_pause_to_evict(dev, patience, dev->ranking.held[GB_VRAM]);
	if (err) {
		if (err != CUDA_ERROR_NOT_READY)
			gb_rebalance_failed(dev);
		return;
	}
	gb_rebalance_begins(dev, at_launch);
	if (!LIST_EMPTY(&dev->regions) && !gb_region_enter(LIST_FIRST(&dev->regions))) {
		follow_fresh_plan(dev, at_launch, urgent);
		gb_pop_context();
	}
	gb_unpause();
	gb_request_ended(dev);
}

/* A launch that cannot run without the rebalance has it even while another context is ending. */
static bool yields_to_an_end(enum gb_patience patience)
{
	return gb_contexts_ending && patience != GB_AT_LENGTH;
}

void gb_rebalance_if_due(enum gb_patience patience)
{
	/*
	 * It is read first, so that threads which launch do not pass its cache line between them.
	 */
	if (!gb_launched) {
		gb_launched = true;
		gb_progress_launched();
	}

	for (CUdevice ordinal = 0; ordinal < gb_balances_used; ordinal++) {
		if (gb_any_capture_open() || !gb_launch_should_rebalance(ordinal) ||
		    yields_to_an_end(patience) || gb_gate_is_held() ||
		    !gb_may_wait(ordinal, patience))
			continue;
		gb_lock(&gb_core_lock);
		if (gb_balances[ordinal].state != GB_STEADY && !yields_to_an_end(patience))
			gb_rebalance(&gb_devices[ordinal], true, patience);
		gb_unlock(&gb_core_lock);
	}
}
