/* Contexts: their access to each other, and their end, which frees memory without cuMemFree. */
#include "accel/operands.h"
#include "alloc/free.h"
#include "alloc/peers.h"
#include "alloc/pins.h"
#include "balance/rebalance.h"
#include "interpose/hooks.h"

/* The references to each primary context that the program is known to hold. */
static atomic_int retained[GB_MAX_DEVICES];

static bool tracked(CUdevice dev)
{
	return dev >= 0 && dev < GB_MAX_DEVICES;
}

static void forget(CUcontext ctx)
{
	gb_operands_forget(ctx);
	gb_pins_forget_context(ctx);
	gb_forget_context(ctx);
}

static void forget_primary(CUdevice dev)
{
	CUcontext ctx = tracked(dev) ? gb_primaries[dev] : NULL;

	if (ctx)
		forget(ctx);
}

CUresult gb_hook_cuCtxDestroy_v2(CUcontext ctx)
{
	CUresult err;

	gb_context_may_end();
	err = gb_cu.cuCtxDestroy_v2(ctx);
	if (!err)
		forget(ctx);
	gb_context_call_done();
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
	CUresult err = gb_cu.cuDevicePrimaryCtxRetain(ctx, dev);

	if (!err && tracked(dev)) {
		gb_primaries[dev] = *ctx;
		retained[dev]++;
	}
	return err;
}

CUresult gb_hook_cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	unsigned int flags;
	CUresult err;
	int active;

	/*
	 * The runtime does this at exit, which may come while the GPU is stuck, or from a signal
	 * handler on a thread that holds the shim's locks. The process's end does it instead.
	 */
	if (gb_exiting && tracked(dev) && gb_primaries[dev])
		return CUDA_SUCCESS;
	/* Only the last release waits for the GPU. */
	if (tracked(dev) && retained[dev]-- > 1)
		return gb_cu.cuDevicePrimaryCtxRelease_v2(dev);
	gb_context_may_end();
	err = gb_cu.cuDevicePrimaryCtxRelease_v2(dev);
	if (!err && !gb_cu.cuDevicePrimaryCtxGetState(dev, &flags, &active) && !active)
		forget_primary(dev);
	gb_context_call_done();
	return err;
}

CUresult gb_hook_cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	CUresult err;

	gb_context_may_end();
	err = gb_cu.cuDevicePrimaryCtxReset_v2(dev);
	if (!err)
		forget_primary(dev);
	gb_context_call_done();
	return err;
}
