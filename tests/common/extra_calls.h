/* Driver functions that the tests call and the shim does not. */
#ifndef GB_EXTRA_CALLS_H
#define GB_EXTRA_CALLS_H

#include "cuda/calls.h"

/* clang-format off */

/* Rows as in GB_PLAIN_CALLS. */
#define GB_EXTRA_CALLS(X) \
	X(cuCtxGetDevice, _v2, 13000, (CUdevice *dev, CUcontext ctx)) \
	X(cuCtxSetCurrent, , 4000, (CUcontext ctx)) \
	X(cuCtxSynchronize, _v2, 13000, (CUcontext ctx)) \
	X(cuDeviceGet, , 2000, (CUdevice *dev, int ordinal)) \
	X(cuDeviceGetCount, , 2000, (int *count)) \
	X(cuDeviceGetName, , 2000, (char *name, int size, CUdevice dev)) \
	X(cuDeviceTotalMem, , 2000, (unsigned int *total, CUdevice dev)) \
	X(cuGraphDestroy, , 10000, (CUgraph graph)) \
	X(cuGraphExecDestroy, , 10000, (CUgraphExec exec)) \
	X(cuGraphExecUpdate, _v2, 12000, \
	  (CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)) \
	X(cuGraphGetNodes, , 10000, (CUgraph graph, CUgraphNode *nodes, size_t *count)) \
	X(cuGraphInstantiateWithFlags, , 11040, \
	  (CUgraphExec *exec, CUgraph graph, unsigned long long flags)) \
	X(cuInit, , 2000, (unsigned int flags)) \
	X(cuLibraryUnload, , 12000, (CUlibrary library)) \
	X(cuMemAllocManaged, , 6000, (CUdeviceptr *addr, size_t size, unsigned int flags)) \
	X(cuMemGetAccess, , 10020, \
	  (unsigned long long *flags, const CUmemLocation *location, CUdeviceptr addr)) \
	X(cuMemPoolSetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attr, void *value))

/* Twins that the shim has no use for. Rows as in GB_STREAM_CALLS. */
#define GB_EXTRA_TWINS(X) \
	X(cuEventRecord, , 2000, _ptsz, 7000, (CUevent event, CUstream stream), (event, stream)) \
	X(cuStreamGetCaptureInfo, , 10010, _ptsz, 10010, \
	  (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id), (stream, status, id)) \
	X(cuStreamSynchronize, , 2000, _ptsz, 7000, (CUstream stream), (stream))

#define GB_ALL_SINGLE_CALLS(X) GB_PLAIN_CALLS(X) GB_HOOKED_CALLS(X) GB_EXTRA_CALLS(X)
#define GB_ALL_TWIN_CALLS(X) GB_STREAM_CALLS(X) GB_COPY_CALLS(X) GB_EXTRA_TWINS(X)

/* clang-format on */

#endif
