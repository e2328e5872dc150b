/* Contexts: their start, their access to each other, and their end, which frees their memory. */
#include "accel/operands.h"
#include "accel/streaming.h"
#include "alloc/free.h"
#include "alloc/ipc.h"
#include "alloc/peers.h"
#include "alloc/pins.h"
#include "balance/rebalance.h"
#include "budget/gate.h"
#include "cuda/contexts.h"
#include "interpose/hooks.h"

/* The references to each primary context that the program is known to hold. */
static int retained[GB_MAX_DEVICES];
/*
 * Held across the driver's call, so that the count says which release is the last. It comes before
 * all other locks, and a profiler's callback can re-enter it.
 */
static pthread_mutex_t retained_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static bool tracked(CUdevice dev)
{
	return dev >= 0 && dev < GB_MAX_DEVICES;
}

/* Follows gb_context_may_end() and the driver's call. @ended is NULL if that destroyed nothing. */
static void finish(CUcontext ended)
{
	if (ended)
		gb_context_remove(ended);
	gb_drains_resume(ended);
	if (ended) {
		gb_operands_forget(ended);
		gb_streaming_forget(ended);
		gb_ipc_forget(ended);
		gb_pins_forget_context(ended);
		gb_forget_context(ended);
		gb_drains_forgotten();
	}
	gb_context_call_done();
}

static CUcontext primary_of(CUdevice dev)
{
	return tracked(dev) ? gb_primaries[dev] : NULL;
}

/* Memory could move under a context that is not listed. */
static CUresult created(const CUcontext *ctx, CUresult err)
{
	if (err)
		return err;
	if (!gb_context_add(*ctx)) {
		gb_cu.cuCtxDestroy_v2(*ctx);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	gb_context_began(*ctx);
	return CUDA_SUCCESS;
}

CUresult gb_hook_cuCtxCreate_v2(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	return created(ctx, gb_cu.cuCtxCreate_v2(ctx, flags, dev));
}

CUresult gb_hook_cuCtxCreate_v3(CUcontext *ctx, CUexecAffinityParam *params, int count,
				unsigned int flags, CUdevice dev)
{
	return created(ctx, gb_cu.cuCtxCreate_v3(ctx, params, count, flags, dev));
}

CUresult gb_hook_cuCtxCreate_v4(CUcontext *ctx, CUctxCreateParams *params, unsigned int flags,
				CUdevice dev)
{
	return created(ctx, gb_cu.cuCtxCreate_v4(ctx, params, flags, dev));
}

CUresult gb_hook_cuCtxDestroy_v2(CUcontext ctx)
{
	CUresult err;

	gb_context_may_end(ctx);
	err = gb_cu.cuCtxDestroy_v2(ctx);
	finish(err ? NULL : ctx);
	return err;
}

/* PyCUDA ends its contexts so. @ctx has to be current, and stays so unless it is destroyed. */
CUresult gb_hook_cuCtxDetach(CUcontext ctx)
{
	CUresult err;

	if (!gb_context_is_listed(ctx))
		return gb_cu.cuCtxDetach(ctx);
	gb_context_may_end(ctx);
	err = gb_cu.cuCtxDetach(ctx);
	finish(err || gb_current_context() == ctx ? NULL : ctx);
	return err;
}

/* As with a stream's wait, none may be queued in a pause. */
CUresult gb_hook_cuCtxWaitEvent(CUcontext ctx, CUevent event)
{
	CUresult err;

	gb_gate_enter();
	err = gb_cu.cuCtxWaitEvent(ctx, event);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}

CUresult gb_hook_cuGreenCtxWaitEvent(CUgreenCtx ctx, CUevent event)
{
	CUresult err;

	gb_gate_enter();
	err = gb_cu.cuGreenCtxWaitEvent(ctx, event);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}

CUresult gb_hook_cuCtxEnablePeerAccess(CUcontext owner, unsigned int flags)
{
	CUresult err = gb_cu.cuCtxEnablePeerAccess(owner, flags);

	return err ? err : gb_peer_add(owner);
}

CUresult gb_hook_cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *desc, size_t count)
{
	CUresult err = gb_cu.cuMemPoolSetAccess(pool, desc, count);

	return err ? err : gb_peer_add_to_pool(pool, desc, count);
}

CUresult gb_hook_cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	CUresult err;

	pthread_mutex_lock(&retained_lock);
	err = gb_cu.cuDevicePrimaryCtxRetain(ctx, dev);
	if (!err && tracked(dev)) {
		gb_primaries[dev] = *ctx;
		retained[dev]++;
		gb_context_began(*ctx);
	}
	pthread_mutex_unlock(&retained_lock);
	return err;
}

/* The shim, or a caller that it has not seen, may hold a reference too, so the driver is asked. */
static CUresult release_last(CUdevice dev)
{
	CUcontext ctx = primary_of(dev);
	unsigned int flags;
	CUresult err;
	int active;

	gb_context_may_end(ctx);
	err = gb_cu.cuDevicePrimaryCtxRelease_v2(dev);
	finish(err || gb_cu.cuDevicePrimaryCtxGetState(dev, &flags, &active) || active ? NULL :
											 ctx);
	return err;
}

CUresult gb_hook_cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	CUresult err;

	/*
	 * The runtime does this at exit, which may come while the GPU is stuck, or from a signal
	 * handler on a thread that holds the shim's locks. The process's end does it instead.
	 */
	if (gb_exiting && primary_of(dev))
		return CUDA_SUCCESS;
	pthread_mutex_lock(&retained_lock);
	/* Only the last release waits for the GPU. */
	err = tracked(dev) && retained[dev] > 1 ? gb_cu.cuDevicePrimaryCtxRelease_v2(dev) :
						  release_last(dev);
	if (!err && tracked(dev) && retained[dev])
		retained[dev]--;
	pthread_mutex_unlock(&retained_lock);
	return err;
}

CUresult gb_hook_cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	CUcontext ctx = primary_of(dev);
	CUresult err;

	gb_context_may_end(ctx);
	err = gb_cu.cuDevicePrimaryCtxReset_v2(dev);
	finish(err ? NULL : ctx);
	return err;
}
