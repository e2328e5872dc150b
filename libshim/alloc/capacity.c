#include "alloc/capacity.h"

#include <stdio.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/shrinker.h"
#include "host/ceilings.h"
#include "host/pinning.h"
#include "memory/disk.h"

bool gb_refusals_expected;

static size_t total_of(const struct gb_device *dev)
{
	size_t card = min_size(dev->total, gb_options.vram);

	if (gb_options.report == GB_REPORT_REAL)
		return card;
	if (gb_options.report == GB_REPORT_SIZE)
		return gb_options.report_size;
	if (dev->lends)
		return card;
	return card + gb_loans_total(dev) +
	       (gb_ram_possible(dev) ? gb_ram_budget() + gb_disk_budget() : 0);
}

static size_t available_of(struct gb_device *dev)
{
	/* Whole granules, without the slack: a program that takes it all must not spill. */
	if (gb_options.report == GB_REPORT_REAL)
		return round_down(sub_floor(dev->budget, dev->slack + gb_vram_taken(dev)),
				  dev->granule);
	/* The borrower reports this memory; a program that sums its GPUs would count it twice. */
	if (dev->lends)
		return 0;
	return min_size(gb_allocatable(dev) + gb_disk_room(),
			sub_floor(total_of(dev) + dev->spare_ram + gb_yielding(dev, GB_CACHE_RAM),
				  gb_vram_taken(dev) + dev->borrowed + dev->ram + dev->disk));
}

void gb_report_memory(size_t *avail, size_t *total)
{
	struct gb_device *dev;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	if (dev && avail) {
		gb_collect_garbage(GB_AT_A_GLANCE);
		gb_device_refresh(dev);
		*avail = available_of(dev);
		gb_disk_explain();
	}
	if (dev && total)
		*total = total_of(dev);
	gb_unlock(&gb_core_lock);
}

void gb_report_total(CUdevice ordinal, size_t *total)
{
	struct gb_device *dev;

	gb_lock(&gb_core_lock);
	dev = gb_device_get(ordinal);
	if (dev && total)
		*total = total_of(dev);
	gb_unlock(&gb_core_lock);
}

/*
 * A copy, because NVML's figure was read outside the lock and must not become the budget. False
 * for a GPU that the program's CUDA cannot see, or that the shim leaves alone.
 */
static bool copy_device(struct gb_device *copy, const struct gb_card *card, bool bound)
{
	CUresult err = CUDA_ERROR_NOT_INITIALIZED;
	struct gb_device *dev;
	CUdevice ordinal;

	if (bound)
		err = gb_cu.cuDeviceGetByPCIBusId(&ordinal, card->bus_id);
	if (err == CUDA_ERROR_NOT_INITIALIZED) {
		gb_device_foresee(copy, card);
		return true;
	}
	dev = err ? NULL : gb_device_get(ordinal);
	if (dev) {
		gb_mempools_recount(dev);
		*copy = *dev;
	}
	return dev;
}

bool gb_report_card(struct gb_card *card)
{
	/* Before the lock, because it takes the loader's. */
	bool bound = gb_driver_bind(), served;
	struct gb_device dev;

	gb_lock(&gb_core_lock);
	served = !gb_devices_inherited && copy_device(&dev, card, bound);
	if (served) {
		gb_device_set_free(&dev, card->avail);
		card->avail = available_of(&dev);
		card->total = total_of(&dev);
	}
	gb_unlock(&gb_core_lock);
	return served;
}

static const char *remedy(struct gb_device *dev, size_t size)
{
	const char *ceiling = gb_descriptor_ceiling();

	/* Without a descriptor, the RAM that is free cannot even be counted. */
	if (ceiling)
		return ceiling;
	/* The budgets had room, so raising them would not help. */
	if (size <= round_down(gb_allocatable(dev), dev->granule)) {
		ceiling = gb_ceiling_reached(size, dev->extent);
		if (!ceiling && gb_pinning_refused("", gb_accounts.ram.peak + gb_ram_others()))
			return "WSL2 pins no more RAM: start it again, and it will be told of less";
		return ceiling ? ceiling : "the driver refused it: close other programs";
	}
	if (!gb_ram_possible(dev))
		return "";
	if (gb_options.ram != GB_UNSET && gb_ram_room(dev) + dev->granule > gb_ram_budget_left())
		return "raise --ram (GREENBOOST_RAM)";
	if (gb_options.backend == GB_BACKEND_POOL || dev->integrated)
		return "make the pool larger";
	return gb_ram_advice();
}

/* What an engine allocates after its KV cache grows with the context too. */
static bool follows_context(const struct gb_device *dev, const struct gb_hint *hint)
{
	gb_for_each_described(region, dev)
		if (hint && !hint->layout && gb_layout_has(region->layout, GB_ROLE_KV))
			return true;
	return hint && gb_layout_has(hint->layout, GB_ROLE_KV);
}

void gb_refuse(struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	char rivals[96] = "", disk[96] = "";
	const char *first;
	size_t others;

	gb_stats.refused++;
	if (gb_refusals_expected)
		return;
	first = remedy(dev, size);
	others = gb_ram_others();
	if (others)
		snprintf(rivals, sizeof(rivals), " (other GreenBoost processes hold %s more)",
			 GB_SIZE(others));
	if (gb_disk_budget())
		snprintf(disk, sizeof(disk), ", and %s on disk, which takes only weights",
			 GB_SIZE(gb_disk_room()));
	gb_disk_explain();
	gb_error("out of memory: %s was asked for, and %s is left of %s of VRAM and %s of RAM%s%s; "
		 "%s%s%s",
		 GB_SIZE(size), GB_SIZE(gb_allocatable(dev)),
		 GB_SIZE(dev->budget + dev->borrowed + gb_loans_room(dev)),
		 GB_SIZE(dev->ram + gb_ram_room(dev)), rivals, disk, first, *first ? ", or " : "",
		 gb_habits && follows_context(dev, hint) ? gb_habits->against_context :
							   "use a smaller model or context");
}
