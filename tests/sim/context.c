/* Contexts, and each thread's stack of them. One that is destroyed stays listed, inactive. */
#include "sim/stream.h"

#define STACK_DEPTH 32

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local unsigned int depth;

CUcontext sim_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

static CUresult check_alive(CUcontext ctx)
{
	if (!sim_object_find(SIM_OBJECT_CONTEXT, ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	return ctx->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult sim_check_context(void)
{
	CUresult err = check_alive(sim_context());

	return err ? err : sim_context()->fault;
}

static CUcontext new_context(CUdevice dev, bool primary)
{
	CUcontext ctx = sim_object_new(SIM_OBJECT_CONTEXT, sizeof(*ctx), false);

	ctx->dev = dev;
	ctx->primary = primary;
	ctx->active = !primary;
	return ctx;
}

static CUcontext primary_of(CUdevice dev)
{
	if (!sim_device_exists(dev))
		return NULL;
	sim_for_each(struct CUctx_st, ctx, SIM_OBJECT_CONTEXT)
		if (ctx->primary && ctx->dev == dev)
			return ctx;
	return new_context(dev, true);
}

/* What cuMemCreate and cuMemAddressReserve made belongs to the process, and stays. */
static void destroy(CUcontext ctx)
{
	sim_run_context(ctx);
	sim_drop_streams(ctx);
	sim_drop_modules(ctx);
	sim_drop_memory(ctx);
	sim_drop_external(ctx);
	ctx->active = false;
	ctx->fault = CUDA_SUCCESS;
}

static CUresult push(CUcontext ctx)
{
	if (!sim_object_find(SIM_OBJECT_CONTEXT, ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth == STACK_DEPTH)
		sim_die("%d contexts were pushed and not popped", STACK_DEPTH);
	stack[depth++] = ctx;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	SIM_ENTER(SIM_CREATES);
	CUcontext primary = primary_of(dev);

	if (!ctx || !primary)
		return ctx ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
	primary->retained++;
	primary->active = true;
	*ctx = primary;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUcontext primary = primary_of(dev);

	if (!primary || !primary->retained)
		return primary ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_DEVICE;
	if (!--primary->retained)
		destroy(primary);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUcontext primary = primary_of(dev);

	if (!primary)
		return CUDA_ERROR_INVALID_DEVICE;
	destroy(primary);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUcontext primary = primary_of(dev);

	if (!primary || !flags || !active)
		return primary ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_DEVICE;
	*flags = 0;
	*active = primary->active;
	return CUDA_SUCCESS;
}

/* They choose how the host waits, which makes no difference here. */
CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice dev, unsigned int flags)
{
	SIM_ENTER(0);

	(void)flags;
	return sim_device_exists(dev) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxCreate_v2(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	SIM_ENTER(SIM_CREATES);

	(void)flags;
	if (!ctx || !sim_device_exists(dev))
		return ctx ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
	*ctx = new_context(dev, false);
	return push(*ctx);
}

CUresult cuCtxCreate_v3(CUcontext *ctx, CUexecAffinityParam *params, int count, unsigned int flags,
			CUdevice dev)
{
	return params || count ? CUDA_ERROR_NOT_SUPPORTED : cuCtxCreate_v2(ctx, flags, dev);
}

CUresult cuCtxCreate_v4(CUcontext *ctx, CUctxCreateParams *params, unsigned int flags, CUdevice dev)
{
	return params ? CUDA_ERROR_NOT_SUPPORTED : cuCtxCreate_v2(ctx, flags, dev);
}

/* There is no cuCtxAttach, so every context has one user. */
CUresult cuCtxDetach(CUcontext ctx)
{
	return ctx && ctx == sim_context() ? cuCtxDestroy_v2(ctx) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (check_alive(ctx) || ctx->primary)
		return CUDA_ERROR_INVALID_CONTEXT;
	destroy(ctx);
	depth -= sim_context() == ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext ctx)
{
	SIM_ENTER(0);

	return push(ctx);
}

CUresult cuCtxPopCurrent_v2(CUcontext *ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (ctx)
		*ctx = sim_context();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (ctx && !sim_object_find(SIM_OBJECT_CONTEXT, ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	depth -= depth > 0;
	return ctx ? push(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (!ctx)
		return CUDA_ERROR_INVALID_VALUE;
	*ctx = sim_context();
	return CUDA_SUCCESS;
}

/* Only cuMemGetAccess shows a difference: a simulated kernel can reach any memory. */
CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);
	CUresult err = flags ? CUDA_ERROR_INVALID_VALUE : check_alive(owner);

	return !err && owner->dev == sim_context()->dev ? CUDA_ERROR_INVALID_DEVICE : err;
}

static CUresult get_device(CUdevice *dev, CUcontext ctx)
{
	CUresult err = dev ? check_alive(ctx) : CUDA_ERROR_INVALID_VALUE;

	if (!err)
		*dev = ctx->dev;
	return err;
}

CUresult cuCtxGetDevice(CUdevice *dev)
{
	SIM_ENTER(SIM_INFALLIBLE);

	return get_device(dev, sim_context());
}

CUresult cuCtxGetDevice_v2(CUdevice *dev, CUcontext ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);

	return get_device(dev, ctx ? ctx : sim_context());
}

static CUresult synchronize(CUcontext ctx)
{
	CUresult err = check_alive(ctx);

	if (err)
		return err;
	/* In any mode: this would wait for a stream that is being captured. */
	if (sim_break_captures(ctx, false))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	sim_run_context(ctx);
	return ctx->fault;
}

CUresult cuCtxSynchronize(void)
{
	sim_stall_next_call();
	SIM_ENTER(SIM_WAITS);

	return synchronize(sim_context());
}

CUresult cuCtxSynchronize_v2(CUcontext ctx)
{
	SIM_ENTER(SIM_WAITS);

	return synchronize(ctx ? ctx : sim_context());
}
