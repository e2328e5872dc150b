#include "balance/holdings.h"

#include "balance/state.h"
#include "balance/watch.h"
#include "budget/shrinker.h"
#include "cuda/captures.h"
#include "memory/heirs.h"
#include "status/publish.h"

void gb_holdings_changed(struct gb_device *dev)
{
	size_t planned = gb_balances[dev->ordinal].vram;

	gb_request_ended(dev);
	gb_watch_start(dev);
	if (LIST_EMPTY(&dev->regions))
		return;
	if (dev->vram + dev->slack / 2 > dev->budget && dev->vram > planned)
		gb_rebalance_soon(dev);
	else if ((dev->ram || dev->borrowed) && dev->vram + dev->slack / 2 < planned)
		gb_rebalance_in_time(dev);
}

CUresult gb_discard(struct gb_device *dev, struct gb_garbage *garbage, CUcontext user,
		    enum gb_patience patience)
{
	size_t before = dev->vram + dev->ram + dev->borrowed;
	CUresult err;

	garbage->user = user ? user : garbage->ctx;
	if (!gb_garbage_add(dev, garbage))
		return CUDA_ERROR_OUT_OF_MEMORY;
	err = gb_pause(dev, patience);
	if (!err) {
		gb_unpause();
	} else if (err == CUDA_ERROR_NOT_READY) {
		gb_rebalance_soon(dev);
		gb_watch_start(dev);
	} else {
		gb_garbage_pop(dev);
		return err;
	}
	gb_publish();
	/* Freed RAM can make the cache larger, as freed VRAM can. */
	if ((dev->ram || dev->borrowed) && dev->vram + dev->ram + dev->borrowed < before)
		gb_rebalance_in_time(dev);
	return CUDA_SUCCESS;
}

void gb_release_context(CUcontext ctx)
{
	gb_captures_lost(ctx);
	gb_shrinkers_lose_context(ctx);
	gb_orphan(ctx);
	gb_for_each_device(dev) {
		gb_garbage_forget(dev, ctx);
		for (struct gb_region *region = LIST_FIRST(&dev->regions), *next; region;
		     region = next) {
			next = LIST_NEXT(region, link);
			if (region->ctx == ctx)
				gb_region_release(region, false);
		}
		gb_rebalance_soon(dev);
	}
	gb_publish();
}
