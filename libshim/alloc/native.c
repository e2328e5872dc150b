#include "alloc/native.h"

#include <stdlib.h>

#include "balance/holdings.h"
#include "base/rangemap.h"
#include "budget/accounts.h"
#include "budget/ram.h"
#include "cuda/unseen.h"

/* The driver packs small allocations into shared granules, at this alignment. */
#define NATIVE_ALIGN 512

/* An allocation that the driver made itself. */
struct native {
	struct gb_range range;
	size_t charge;
	struct gb_device *dev;
	CUcontext ctx;
};

static struct gb_rangemap natives;

size_t gb_native_charge(const struct gb_device *dev, size_t size)
{
	return round_up(size, size > dev->granule / 2 ? dev->granule : NATIVE_ALIGN);
}

bool gb_must_be_movable(const struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	if (gb_claim_of(hint) == GB_CLAIM_LAST)
		return size > dev->granule;
	if (!hint || !hint->mixed)
		return hint && hint->layout;
	/* Any process can share native memory. That is worth more where nothing is to spill. */
	if (gb_options.report == GB_REPORT_REAL || (!gb_ram_budget() && !dev->loan_count))
		return false;
	return size > dev->granule && !gb_unseen_worker();
}

/* For one that is no longer in the map. */
static void drop_native(struct native *native)
{
	gb_uncharge_native(native->dev, native->charge);
	gb_holdings_changed(native->dev);
	free(native);
}

static void remove_native(struct gb_range *range)
{
	gb_rangemap_remove(&natives, range);
	drop_native(container_of(range, struct native, range));
}

CUresult gb_native_alloc(struct gb_device *dev, CUdeviceptr *addr, size_t size)
{
	struct native *native = malloc(sizeof(*native));
	CUresult err = native ? gb_cu.cuMemAlloc_v2(addr, size) : CUDA_ERROR_OUT_OF_MEMORY;
	struct gb_range *stale;

	if (err) {
		free(native);
		return err;
	}

	/* The address was in use before, and was freed by a call that is not hooked. */
	while ((stale = gb_rangemap_find(&natives, *addr, size)))
		remove_native(stale);

	*native = (struct native){
		{ *addr, size }, gb_native_charge(dev, size), dev, gb_current_context()
	};
	/* One that cannot be listed goes uncounted, because freeing it would wait for the GPU. */
	if (gb_rangemap_add(&natives, &native->range))
		gb_charge_native(dev, native->charge);
	else
		free(native);
	return CUDA_SUCCESS;
}

CUresult gb_native_free(CUdeviceptr addr, CUstream stream)
{
	struct gb_range *range = gb_rangemap_find(&natives, addr, 1);
	CUresult err;

	if (range && range->start != addr)
		range = NULL;
	/* Out of the map first: another thread may be given this address at once. */
	if (range)
		gb_rangemap_remove(&natives, range);

	gb_unlock(&gb_core_lock);
	err = stream ? gb_cu.cuMemFreeAsync(addr, stream) : gb_cu.cuMemFree_v2(addr);
	gb_lock(&gb_core_lock);

	if (range && !(err && gb_rangemap_add(&natives, range)))
		drop_native(container_of(range, struct native, range));
	return err;
}

void gb_native_forget(CUdeviceptr addr)
{
	struct gb_range *range = gb_rangemap_find(&natives, addr, 1);

	if (range && range->start == addr)
		remove_native(range);
}

void gb_native_forget_context(CUcontext ctx)
{
	struct gb_range *range;

	for (uint64_t at = 0; (range = gb_rangemap_next(&natives, at));) {
		at = range->start + range->size;
		if (container_of(range, struct native, range)->ctx == ctx)
			remove_native(range);
	}
}
