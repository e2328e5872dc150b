/* Calls that are newer than the default driver, made of older ones as far as the tests need. */
#include "sim/sim.h"

#define NEEDS_ITS_VERSION()                                            \
	if (sim_settings()->driver_version < sim_version_of(__func__)) \
	return CUDA_ERROR_NOT_SUPPORTED

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr dst, CUdeviceptr src, size_t size,
				     CUmemcpyAttributes *attr, CUstream stream)
{
	NEEDS_ITS_VERSION();
	return cuMemcpyBatchAsync_v2(&dst, &src, &size, 1, attr, &(size_t){ 0 }, 1, stream);
}

CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *op, unsigned long long flags,
				       CUstream stream)
{
	NEEDS_ITS_VERSION();
	return cuMemcpy3DBatchAsync_v2(1, op, flags, stream);
}

/* There are no graph updates, so this captures a new graph and leaves the given one alone. */
CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
				       CUgraphRecaptureCallback callback, void *data)
{
	NEEDS_ITS_VERSION();
	(void)callback;
	(void)data;
	return graph ? cuStreamBeginCapture_v2(stream, mode) : CUDA_ERROR_INVALID_VALUE;
}

/* There is no graphics API, so the stream's work runs as usual. */
CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *params)
{
	NEEDS_ITS_VERSION();
	(void)params;
	return stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* There are no multicast objects, so no handle names one. */
CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle group, CUdevice dev, size_t offset,
				CUdeviceptr addr, size_t size, unsigned long long flags)
{
	NEEDS_ITS_VERSION();
	(void)group, (void)dev, (void)offset, (void)addr, (void)size, (void)flags;
	return CUDA_ERROR_INVALID_HANDLE;
}
