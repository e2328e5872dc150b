#include "alloc/pins.h"

#include <stdlib.h>

#include "balance/reserve.h"
#include "balance/state.h"
#include "base/log.h"
#include "base/rangemap.h"
#include "base/shim.h"
#include "base/size.h"
#include "budget/accounts.h"
#include "budget/ram.h"

struct gb_pin {
	struct gb_range range;
	CUcontext ctx;
};

static struct gb_rangemap pins;

/* For one that is not in the map. */
static void drop(struct gb_pin *pin)
{
	gb_ram_unpin(pin->range.size);
	gb_for_each_device(dev)
		if (dev->disk)
			gb_rebalance_soon(dev);
	free(pin);
}

static void remove_pin(struct gb_range *range)
{
	gb_rangemap_remove(&pins, range);
	drop(container_of(range, struct gb_pin, range));
}

struct gb_pin *gb_pin_begin(size_t size)
{
	struct gb_pin *pin = malloc(sizeof(*pin));
	bool allowed;

	if (!pin)
		return NULL;
	/* An absurd size is the driver's to refuse, and must not wrap a sum. */
	*pin = (struct gb_pin){ .range.size = min_size(size, GB_SIZE_LIMIT),
				.ctx = gb_current_context() };
	gb_lock(&gb_core_lock);
	if (gb_accounts.ram.now && gb_options.backend != GB_BACKEND_POOL)
		gb_reserve(NULL, (struct gb_need){ .place = GB_RAM, .size = pin->range.size });
	allowed = gb_ram_pin(pin->range.size);
	if (!allowed)
		gb_error("out of memory: the program asked to pin %s of RAM, and what has spilled "
			 "leaves %s of the budget; free some RAM, or raise --ram (GREENBOOST_RAM)",
			 GB_SIZE(size), GB_SIZE(gb_ram_budget_left()));
	gb_unlock(&gb_core_lock);
	if (allowed)
		return pin;
	free(pin);
	return NULL;
}

void gb_pin_end(struct gb_pin *pin, const void *host)
{
	struct gb_range *stale;

	pin->range.start = pin->range.size ? (uintptr_t)host : 0;
	gb_lock(&gb_core_lock);
	/* The address was in use before, and was released by a call that is not hooked. */
	while (pin->range.start &&
	       (stale = gb_rangemap_find(&pins, pin->range.start, pin->range.size)))
		remove_pin(stale);
	if (!pin->range.start || !gb_rangemap_add(&pins, &pin->range))
		drop(pin);
	gb_unlock(&gb_core_lock);
}

CUresult gb_unpin(CUresult (*release)(void *host), void *host)
{
	struct gb_range *range;
	CUresult err;

	/* Out of the map first: another thread may be given this address at once. */
	gb_lock(&gb_core_lock);
	range = gb_rangemap_find(&pins, (uintptr_t)host, 1);
	if (range)
		gb_rangemap_remove(&pins, range);
	gb_unlock(&gb_core_lock);

	err = release(host);

	gb_lock(&gb_core_lock);
	if (range && !(err && gb_rangemap_add(&pins, range)))
		drop(container_of(range, struct gb_pin, range));
	gb_unlock(&gb_core_lock);
	return err;
}

void gb_pins_forget_context(CUcontext ctx)
{
	struct gb_range *range;

	gb_lock(&gb_core_lock);
	for (uint64_t at = 0; (range = gb_rangemap_next(&pins, at));) {
		at = range->start + range->size;
		if (container_of(range, struct gb_pin, range)->ctx == ctx)
			remove_pin(range);
	}
	gb_unlock(&gb_core_lock);
}
