#include "budget/shrinker.h"

#include "budget/accounts.h"
#include "host/hostmem.h"
#include "tiers/pool.h"

const struct gb_shrinker *gb_shrinkers[GB_STOCKS];

struct gb_demand gb_demand_of(struct gb_device *dev, enum gb_stock stock,
			      const struct gb_region *incoming)
{
	gb_assert_held(GB_RANK_CORE);
	return gb_shrinkers[stock] ? gb_shrinkers[stock]->count(dev, incoming) :
				     (struct gb_demand){ 0 };
}

void gb_shrinker_resize(struct gb_device *dev, enum gb_stock stock, size_t spare, bool grow)
{
	gb_assert_held(stock == GB_IDLE_VRAM ? GB_RANK_CORE : GB_RANK_GATE);
	if (gb_shrinkers[stock])
		gb_shrinkers[stock]->resize(dev, spare, grow);
}

/*
 * What goes back to the pool helps only if the kernel can take it from there. The pool's free pages
 * then count towards the deficit, though the machine does not show them as available.
 */
size_t gb_cache_ceiling(struct gb_demand cache, bool pressing)
{
	size_t deficit = cache.yielding || cache.wanted ?
				 gb_host_deficit("", gb_accounts.unseen, pressing) :
				 0;

	if (!deficit)
		return SIZE_MAX;
	if (gb_pool_shrinks())
		return sub_floor(cache.yielding + gb_pool_supply().set_aside, deficit);
	if (cache.yielding > cache.pooled)
		return max_size(sub_floor(cache.yielding, deficit), cache.pooled);
	return cache.yielding + gb_pool_supply().set_aside;
}

/* RAM comes first, because its backends test themselves with VRAM that the fast path may take. */
CUresult gb_shrinkers_admit(struct gb_region *region)
{
	CUresult err = CUDA_SUCCESS;

	for (int stock = GB_STOCKS; !err && stock--;)
		if (gb_shrinkers[stock] && gb_shrinkers[stock]->admit)
			err = gb_shrinkers[stock]->admit(region);
	return err;
}

void gb_shrinkers_forget(struct gb_region *region)
{
	for (int stock = 0; stock < GB_STOCKS; stock++)
		if (gb_shrinkers[stock] && gb_shrinkers[stock]->forget)
			gb_shrinkers[stock]->forget(region);
}

void gb_shrinkers_lose_context(CUcontext ctx)
{
	for (int stock = 0; stock < GB_STOCKS; stock++)
		if (gb_shrinkers[stock] && gb_shrinkers[stock]->context_lost)
			gb_shrinkers[stock]->context_lost(ctx);
}
