/*
 * The deprecated forms of a launch. They pass the gate and run in place. Their parameters are not
 * looked at, so each counts as a write to all memory.
 */
#include "accel/accel.h"
#include "accel/early.h"
#include "balance/paging.h"
#include "balance/rebalance.h"
#include "budget/gate.h"
#include "interpose/hooks.h"

#define EVERYTHING ((struct gb_range){ 0, SIZE_MAX })

/* If weights cannot arrive, that has been said, and a kernel that reads them faults. */
static void enter(void)
{
	gb_await_weights(NULL, NULL);
	gb_rebalance_if_due(GB_IF_CONVENIENT);
	gb_gate_enter();
}

static CUresult leave(CUstream stream, CUresult err)
{
	if (!err)
		gb_accel_written(EVERYTHING, stream ? stream : CU_STREAM_LEGACY);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}

CUresult gb_hook_cuLaunch(CUfunction f)
{
	enter();
	return leave(NULL, gb_cu.cuLaunch(f));
}

CUresult gb_hook_cuLaunchGrid(CUfunction f, int width, int height)
{
	enter();
	return leave(NULL, gb_cu.cuLaunchGrid(f, width, height));
}

CUresult gb_hook_cuLaunchGridAsync(CUfunction f, int width, int height, CUstream stream)
{
	enter();
	return leave(stream, gb_cu.cuLaunchGridAsync(f, width, height, stream));
}

CUresult gb_hook_cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches,
						      unsigned int count, unsigned int flags)
{
	CUresult err;

	enter();
	err = gb_cu.cuLaunchCooperativeKernelMultiDevice(launches, count, flags);
	for (unsigned int i = 0; !err && i < count; i++)
		gb_accel_written(EVERYTHING, launches[i].hStream);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}
