#include "alloc/fixed.h"

#include <stdio.h>
#include <unistd.h>

#include "balance/rebalance.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/ram.h"
#include "host/ceilings.h"
#include "memory/disk.h"
#include "status/publish.h"

atomic_bool gb_unhooked;

void gb_fixed_changed(struct gb_device *dev)
{
	if (!gb_unhooked) {
		gb_holdings_changed(dev);
		return;
	}
	gb_ram_end_promise();
	gb_publish();
}

CUresult gb_fixed_place(struct gb_device *dev, size_t size, int *fd, struct gb_region **region)
{
	struct gb_backing backing;
	CUdeviceptr addr;
	size_t whole;
	CUresult err;

	if (!gb_ram_possible(dev))
		return CUDA_ERROR_NOT_SUPPORTED;
	/* An absurd size is refused before anything is sized by it. */
	if (size > gb_ram_budget())
		return CUDA_ERROR_OUT_OF_MEMORY;
	whole = round_up(size, dev->granule);
	gb_disk_yield_for(dev, whole);
	err = gb_cu.cuMemAddressReserve(&addr, whole, dev->granule, 0, 0);
	if (err)
		return err;
	err = fd ? gb_ram_back_shared(dev, &backing, addr, whole, fd) :
		   gb_ram_back(dev, &backing, addr, whole, true);
	if (err)
		goto free_addr;
	*region = gb_region_fix(dev, addr, size, &backing);
	if (*region)
		return CUDA_SUCCESS;

	err = CUDA_ERROR_OUT_OF_MEMORY;
	gb_unback(dev, &backing, addr);
	if (fd && *fd >= 0) {
		close(*fd);
		*fd = -1;
	}
free_addr:
	gb_cu.cuMemAddressFree(addr, whole);
	return err;
}

CUresult gb_fixed_serve(struct gb_device *dev, size_t size, CUdeviceptr *addr)
{
	struct gb_region *region;
	CUresult err = gb_fixed_place(dev, size, NULL, &region);

	/* To a caller of cuMemAlloc, a lack of backends is a lack of memory. */
	if (err == CUDA_ERROR_NOT_SUPPORTED)
		err = CUDA_ERROR_OUT_OF_MEMORY;
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_fixed_refuse(dev, size);
	else if (!err)
		*addr = region->range.start;
	gb_holdings_changed(dev);
	return err;
}

static const char *remedy(const struct gb_device *dev, size_t size)
{
	const char *ceiling = gb_descriptor_ceiling();

	if (ceiling)
		return ceiling;
	if (!gb_ram_possible(dev))
		return "no backend works";
	if (size <= gb_ram_room(dev)) {
		ceiling = gb_ceiling_reached(size, round_up(size, dev->granule));
		return ceiling ? ceiling : "no one backend could supply all of it";
	}
	if (gb_options.ram != GB_UNSET && size > round_down(gb_ram_budget_left(), dev->granule))
		return "raise --ram (GREENBOOST_RAM)";
	return gb_options.backend == GB_BACKEND_POOL || dev->integrated ? "make the pool larger" :
									  "free some RAM";
}

void gb_fixed_explain(const struct gb_device *dev, size_t size, char *text, size_t room)
{
	snprintf(text, room, "out of memory: %s of RAM was asked for, and %s is left; %s",
		 GB_SIZE(size), GB_SIZE(gb_ram_room(dev)), remedy(dev, size));
}

void gb_fixed_refuse(const struct gb_device *dev, size_t size)
{
	char text[GB_ERROR_MAX];

	gb_stats.refused++;
	gb_fixed_explain(dev, size, text, sizeof(text));
	gb_error("%s", text);
}
