#include "alloc/free.h"

#include "alloc/handles.h"
#include "alloc/native.h"
#include "alloc/peers.h"
#include "alloc/slab.h"
#include "balance/holdings.h"
#include "balance/rebalance.h"
#include "budget/gate.h"
#include "memory/bounce.h"
#include "memory/heirs.h"
#include "memory/late.h"
#include "memory/tensors.h"
#include "tiers/move.h"

static CUresult free_whole(struct gb_region *region, CUcontext user, enum gb_patience patience)
{
	CUresult err;

	region->freed = true;
	err = gb_discard(region->dev, &region->garbage, user, patience);
	if (err)
		region->freed = false;
	return err;
}

/* The driver does not say which GPU's pool an address is from. */
static void note_free(CUstream stream)
{
	gb_for_each_device(dev)
		if (stream)
			dev->unfreed = dev->unfreed_bytes = 0;
}

/* Another thread may have freed it since @whole was described, with no lock held. */
static CUresult discard(const struct gb_allocation *whole, CUcontext user,
			enum gb_patience patience)
{
	struct gb_allocation now;
	struct gb_region *region = gb_describe_in_region(whole->base, &now);

	if (!region || now.id != whole->id)
		return CUDA_ERROR_INVALID_VALUE;
	region->dev->churning |= user != NULL;
	return region->slab ? gb_slab_free(region, whole->base, user, patience) :
			      free_whole(region, user, patience);
}

/*
 * cuMemFree waits for the GPU, and programs rely on that, so it does here too. A stream-ordered
 * free must not. Without the hooks there is no watcher that could collect garbage later.
 */
static CUresult free_in_region(CUdeviceptr addr, CUstream stream)
{
	enum gb_patience patience = gb_unhooked ? GB_AT_LENGTH : GB_BRIEFLY;
	struct gb_allocation whole;
	CUcontext user = NULL;
	CUresult err;

	/* A graph can free only what a graph has allocated. */
	if (!gb_describe(addr, &whole) || whole.base != addr ||
	    (stream && gb_stream_capturing(stream)))
		return CUDA_ERROR_INVALID_VALUE;
	err = stream ? gb_cu.cuStreamGetCtx(stream, &user) :
		       gb_wait_as_cuda_would(whole.ctx ? whole.ctx : gb_current_context());
	if (err)
		return err;
	gb_lock(&gb_core_lock);
	note_free(stream);
	err = discard(&whole, user, stream ? GB_IF_CONVENIENT : patience);
	gb_unlock(&gb_core_lock);
	return err;
}

CUresult gb_free(CUdeviceptr addr, CUstream stream)
{
	CUresult err;

	if (gb_region_find(addr))
		return free_in_region(addr, stream);
	gb_tensors_remove((struct gb_range){ addr, 1 });
	gb_lock(&gb_core_lock);
	note_free(stream);
	err = gb_native_free(addr, stream);
	gb_unlock(&gb_core_lock);
	return err;
}

/*
 * Taking the lock waits for a look or a rebalance that is under way. The context's garbage goes
 * with it, so another context that has freed some in a stream must have done with that.
 */
void gb_context_may_end(CUcontext ctx)
{
	gb_lock(&gb_core_lock);
	if (ctx && gb_any_garbage(ctx))
		gb_collect_garbage(GB_AT_LENGTH);
	/* Another thread's launch would otherwise have them arrive in a context that is ending. */
	if (ctx)
		gb_late_await_all(ctx);
	if (!gb_contexts_ending)
		gb_bequeath(ctx);
	gb_contexts_ending++;
	gb_drains_suspend();
	gb_unlock(&gb_core_lock);
	gb_await_straggler(ctx);
}

/* A context that is ending cannot be told from the others, so then none is looked for. */
static void adopt_orphans(CUcontext heir)
{
	if (!gb_any_orphans)
		return;
	gb_lock(&gb_core_lock);
	if (heir || !gb_contexts_ending)
		gb_adopt(heir);
	gb_unlock(&gb_core_lock);
}

void gb_context_call_done(void)
{
	gb_contexts_ending--;
	adopt_orphans(NULL);
}

void gb_context_began(CUcontext ctx)
{
	adopt_orphans(ctx);
}

/*
 * A blocking copy in another context may be inside the gate, and waiting for a later launch. So the
 * other threads get a turn each second.
 */
static void lock_and_close_gate(void)
{
	static const struct timespec turn = { .tv_nsec = 10000000 };

	for (gb_lock(&gb_core_lock); !gb_gate_close(gb_from_now(GB_SECOND));
	     gb_lock(&gb_core_lock)) {
		gb_unlock(&gb_core_lock);
		nanosleep(&turn, NULL);
	}
}

void gb_forget_context(CUcontext ctx)
{
	lock_and_close_gate();
	gb_native_forget_context(ctx);
	gb_handles_forget_context(ctx);
	gb_peer_forget(ctx);
	gb_slabs_forget_context(ctx);
	gb_bounces_forget(ctx);
	gb_move_forget(ctx);
	gb_release_context(ctx);
	gb_gate_open();
	gb_unlock(&gb_core_lock);
}
