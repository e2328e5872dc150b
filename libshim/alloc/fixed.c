#include "alloc/fixed.h"

#include <stdio.h>
#include <unistd.h>

#include "balance/reserve.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "host/ceilings.h"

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
	gb_reserve(dev, (struct gb_need){ .place = GB_RAM, .size = whole });
	err = gb_cu.cuMemAddressReserve(&addr, whole, dev->granule, 0, 0);
	if (err)
		return err;
	err = fd ? gb_ram_back_shared(dev, &backing, addr, whole, fd) :
		   gb_ram_back(dev, &backing, addr, whole, GB_RAM_USUAL);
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
