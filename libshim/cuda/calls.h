/*
 * Every driver function that the shim calls or hooks. Bindings, exported names, the answers to
 * dlsym and cuGetProcAddress, and the ABI test are all generated from these tables.
 *
 * A row starts with the name that cuGetProcAddress takes, the suffix that makes it the exported
 * symbol, and the CUDA version that introduced this variant.
 */
#ifndef GB_CUDA_CALLS_H
#define GB_CUDA_CALLS_H

/* clang-format off */

/* Called, never hooked: X(name, suffix, version, parameters). Any may be absent. */
#define GB_PLAIN_CALLS(X) \
	X(cuCtxGetCurrent, , 4000, (CUcontext *ctx)) \
	X(cuCtxGetDevice, , 2000, (CUdevice *dev)) \
	X(cuCtxPopCurrent, _v2, 4000, (CUcontext *ctx)) \
	X(cuCtxPushCurrent, _v2, 4000, (CUcontext ctx)) \
	X(cuCtxRecordEvent, , 12050, (CUcontext ctx, CUevent event)) \
	X(cuCtxSynchronize, , 2000, (void)) \
	X(cuDestroyExternalMemory, , 10000, (CUexternalMemory memory)) \
	X(cuDeviceCanAccessPeer, , 4000, (int *allowed, CUdevice dev, CUdevice peer)) \
	X(cuDeviceGetAttribute, , 2000, (int *value, CUdevice_attribute attr, CUdevice dev)) \
	X(cuDeviceGetByPCIBusId, , 4010, (CUdevice *dev, const char *id)) \
	X(cuDeviceGetDefaultMemPool, , 11020, (CUmemoryPool *pool, CUdevice dev)) \
	X(cuDeviceGetMemPool, , 11020, (CUmemoryPool *pool, CUdevice dev)) \
	X(cuDeviceGetP2PAttribute, , 8000, \
	  (int *value, CUdevice_P2PAttribute attr, CUdevice dev, CUdevice peer)) \
	X(cuDeviceGetPCIBusId, , 4010, (char *id, int size, CUdevice dev)) \
	X(cuDevicePrimaryCtxGetState, , 7000, (CUdevice dev, unsigned int *flags, int *active)) \
	X(cuDevicePrimaryCtxSetFlags, _v2, 11000, (CUdevice dev, unsigned int flags)) \
	X(cuDriverGetVersion, , 2020, (int *version)) \
	X(cuEventCreate, , 2000, (CUevent *event, unsigned int flags)) \
	X(cuEventDestroy, _v2, 4000, (CUevent event)) \
	X(cuEventElapsedTime, , 2000, (float *milliseconds, CUevent start, CUevent end)) \
	X(cuEventQuery, , 2000, (CUevent event)) \
	X(cuEventRecord, , 2000, (CUevent event, CUstream stream)) \
	X(cuEventSynchronize, , 2000, (CUevent event)) \
	X(cuExternalMemoryGetMappedBuffer, , 10000, \
	  (CUdeviceptr *addr, CUexternalMemory memory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *desc)) \
	X(cuFuncGetName, , 12030, (const char **name, CUfunction f)) \
	X(cuFuncGetParamInfo, , 12040, (CUfunction f, size_t index, size_t *offset, size_t *size)) \
	X(cuGraphBatchMemOpNodeGetParams, , 11070, \
	  (CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS *params)) \
	X(cuGraphRetainUserObject, , 11030, \
	  (CUgraph graph, CUuserObject object, unsigned int count, unsigned int flags)) \
	X(cuImportExternalMemory, , 10000, \
	  (CUexternalMemory *memory, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *desc)) \
	X(cuKernelGetName, , 12030, (const char **name, CUkernel k)) \
	X(cuKernelGetParamInfo, , 12040, (CUkernel k, size_t index, size_t *offset, size_t *size)) \
	X(cuLibraryGetKernel, , 12000, (CUkernel *k, CUlibrary library, const char *name)) \
	X(cuLibraryLoadData, , 12000, \
	  (CUlibrary *library, const void *image, CUjit_option *jit, void **jit_values, \
	   unsigned int jit_count, CUlibraryOption *options, void **values, unsigned int count)) \
	X(cuMemAddressFree, , 10020, (CUdeviceptr addr, size_t size)) \
	X(cuMemAddressReserve, , 10020, \
	  (CUdeviceptr *addr, size_t size, size_t align, CUdeviceptr at, unsigned long long flags)) \
	X(cuMemGetAllocationGranularity, , 10020, \
	  (size_t *size, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags which)) \
	X(cuMemHostGetDevicePointer, _v2, 3020, (CUdeviceptr *addr, void *host, unsigned int flags)) \
	X(cuMemImportFromShareableHandle, , 10020, \
	  (CUmemGenericAllocationHandle *handle, void *shared, CUmemAllocationHandleType type)) \
	X(cuMemPoolGetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attr, void *value)) \
	X(cuMemPoolTrimTo, , 11020, (CUmemoryPool pool, size_t keep)) \
	X(cuModuleGetFunction, , 2000, (CUfunction *f, CUmodule module, const char *name)) \
	X(cuModuleLoadData, , 2000, (CUmodule *module, const void *image)) \
	X(cuModuleUnload, , 2000, (CUmodule module)) \
	X(cuStreamCreate, , 2000, (CUstream *stream, unsigned int flags)) \
	X(cuStreamGetCaptureInfo, , 10010, \
	  (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)) \
	X(cuStreamGetCtx, , 9020, (CUstream stream, CUcontext *ctx)) \
	X(cuStreamSynchronize, , 2000, (CUstream stream)) \
	X(cuThreadExchangeStreamCaptureMode, , 10010, (CUstreamCaptureMode *mode)) \
	X(cuUserObjectCreate, , 11030, \
	  (CUuserObject *object, void *data, void (*destroy)(void *data), unsigned int count, \
	   unsigned int flags))

/* Hooked, with one variant: X(name, suffix, version, parameters, arguments). */
#define GB_HOOKED_CALLS(X) \
	X(cuCtxCreate, _v2, 3020, (CUcontext *ctx, unsigned int flags, CUdevice dev), \
	  (ctx, flags, dev)) \
	X(cuCtxCreate, _v3, 11040, \
	  (CUcontext *ctx, CUexecAffinityParam *params, int count, unsigned int flags, CUdevice dev), \
	  (ctx, params, count, flags, dev)) \
	X(cuCtxCreate, _v4, 12050, \
	  (CUcontext *ctx, CUctxCreateParams *params, unsigned int flags, CUdevice dev), \
	  (ctx, params, flags, dev)) \
	X(cuCtxDestroy, _v2, 4000, (CUcontext ctx), (ctx)) \
	X(cuCtxDetach, , 2000, (CUcontext ctx), (ctx)) \
	X(cuCtxEnablePeerAccess, , 4000, (CUcontext owner, unsigned int flags), (owner, flags)) \
	X(cuCtxWaitEvent, , 12050, (CUcontext ctx, CUevent event), (ctx, event)) \
	X(cuDevicePrimaryCtxRelease, _v2, 11000, (CUdevice dev), (dev)) \
	X(cuDevicePrimaryCtxReset, _v2, 11000, (CUdevice dev), (dev)) \
	X(cuDevicePrimaryCtxRetain, , 7000, (CUcontext *ctx, CUdevice dev), (ctx, dev)) \
	X(cuDeviceTotalMem, _v2, 3020, (size_t *total, CUdevice dev), (total, dev)) \
	X(cuGetProcAddress, , 11030, (const char *name, void **fn, int version, cuuint64_t flags), \
	  (name, fn, version, flags)) \
	X(cuGetProcAddress, _v2, 12000, \
	  (const char *name, void **fn, int version, cuuint64_t flags, \
	   CUdriverProcAddressQueryResult *status), (name, fn, version, flags, status)) \
	X(cuGraphNodeGetType, , 10000, (CUgraphNode node, CUgraphNodeType *type), (node, type)) \
	X(cuGreenCtxWaitEvent, , 12040, (CUgreenCtx ctx, CUevent event), (ctx, event)) \
	X(cuIpcCloseMemHandle, , 4010, (CUdeviceptr addr), (addr)) \
	X(cuIpcGetMemHandle, , 4010, (CUipcMemHandle *handle, CUdeviceptr addr), (handle, addr)) \
	X(cuIpcOpenMemHandle, _v2, 11000, \
	  (CUdeviceptr *addr, CUipcMemHandle handle, unsigned int flags), (addr, handle, flags)) \
	X(cuLaunch, , 2000, (CUfunction f), (f)) \
	X(cuLaunchCooperativeKernelMultiDevice, , 9000, \
	  (CUDA_LAUNCH_PARAMS *launches, unsigned int count, unsigned int flags), \
	  (launches, count, flags)) \
	X(cuLaunchGrid, , 2000, (CUfunction f, int width, int height), (f, width, height)) \
	X(cuLaunchGridAsync, , 2000, (CUfunction f, int width, int height, CUstream stream), \
	  (f, width, height, stream)) \
	X(cuLogicalEndpointBindAddr, , 13030, \
	  (CUlogicalEndpointId endpoint, CUdevice dev, cuuint64_t offset, void *addr, \
	   cuuint64_t size, unsigned long long flags), (endpoint, dev, offset, addr, size, flags)) \
	X(cuMemAlloc, _v2, 3020, (CUdeviceptr *addr, size_t size), (addr, size)) \
	X(cuMemAllocHost, _v2, 3020, (void **host, size_t size), (host, size)) \
	X(cuMemAllocPitch, _v2, 3020, \
	  (CUdeviceptr *addr, size_t *pitch, size_t width, size_t rows, unsigned int element), \
	  (addr, pitch, width, rows, element)) \
	X(cuMemCreate, , 10020, \
	  (CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop, \
	   unsigned long long flags), (handle, size, prop, flags)) \
	X(cuMemExportToShareableHandle, , 10020, \
	  (void *shared, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, \
	   unsigned long long flags), (shared, handle, type, flags)) \
	X(cuMemFree, _v2, 3020, (CUdeviceptr addr), (addr)) \
	X(cuMemFreeHost, , 2000, (void *host), (host)) \
	X(cuMemGetAddressRange, _v2, 3020, (CUdeviceptr *base, size_t *size, CUdeviceptr addr), \
	  (base, size, addr)) \
	X(cuMemGetAllocationPropertiesFromHandle, , 10020, \
	  (CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle), (prop, handle)) \
	X(cuMemGetHandleForAddressRange, , 11070, \
	  (void *shared, CUdeviceptr addr, size_t size, CUmemRangeHandleType type, \
	   unsigned long long flags), (shared, addr, size, type, flags)) \
	X(cuMemGetInfo, _v2, 3020, (size_t *avail, size_t *total), (avail, total)) \
	X(cuMemHostAlloc, , 2020, (void **host, size_t size, unsigned int flags), (host, size, flags)) \
	X(cuMemHostRegister, _v2, 6050, (void *host, size_t size, unsigned int flags), \
	  (host, size, flags)) \
	X(cuMemHostUnregister, , 4000, (void *host), (host)) \
	X(cuMemMap, , 10020, \
	  (CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle, \
	   unsigned long long flags), (addr, size, offset, handle, flags)) \
	X(cuMemPoolCreate, , 11020, (CUmemoryPool *pool, const CUmemPoolProps *props), (pool, props)) \
	X(cuMemPoolDestroy, , 11020, (CUmemoryPool pool), (pool)) \
	X(cuMemPoolSetAccess, , 11020, (CUmemoryPool pool, const CUmemAccessDesc *desc, size_t count), \
	  (pool, desc, count)) \
	X(cuMemRelease, , 10020, (CUmemGenericAllocationHandle handle), (handle)) \
	X(cuMemRetainAllocationHandle, , 11000, (CUmemGenericAllocationHandle *handle, void *addr), \
	  (handle, addr)) \
	X(cuMemSetAccess, , 10020, \
	  (CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc, size_t count), \
	  (addr, size, desc, count)) \
	X(cuMemUnmap, , 10020, (CUdeviceptr addr, size_t size), (addr, size)) \
	X(cuMulticastBindAddr, , 12010, \
	  (CUmemGenericAllocationHandle group, size_t offset, CUdeviceptr addr, size_t size, \
	   unsigned long long flags), (group, offset, addr, size, flags)) \
	X(cuMulticastBindAddr, _v2, 13010, \
	  (CUmemGenericAllocationHandle group, CUdevice dev, size_t offset, CUdeviceptr addr, \
	   size_t size, unsigned long long flags), (group, dev, offset, addr, size, flags)) \
	X(cuPointerGetAttribute, , 4000, (void *data, CUpointer_attribute attr, CUdeviceptr addr), \
	  (data, attr, addr)) \
	X(cuPointerGetAttributes, , 7000, \
	  (unsigned int count, CUpointer_attribute *attrs, void **data, CUdeviceptr addr), \
	  (count, attrs, data, addr)) \
	X(cuStreamDestroy, _v2, 4000, (CUstream stream), (stream))

#define GB_LAUNCH_DIMS \
	unsigned int gx, unsigned int gy, unsigned int gz, \
	unsigned int bx, unsigned int by, unsigned int bz, unsigned int shared

/*
 * Hooked, with a twin in which stream 0 is the thread's own stream:
 * X(name, suffix, version, twin's suffix, twin's version, parameters, arguments).
 */
#define GB_STREAM_CALLS(X) \
	X(cuGraphLaunch, , 10000, _ptsz, 10000, (CUgraphExec graph, CUstream stream), \
	  (graph, stream)) \
	X(cuLaunchCooperativeKernel, , 9000, _ptsz, 9000, \
	  (CUfunction f, GB_LAUNCH_DIMS, CUstream stream, void **params), \
	  (f, gx, gy, gz, bx, by, bz, shared, stream, params)) \
	X(cuLaunchKernel, , 4000, _ptsz, 7000, \
	  (CUfunction f, GB_LAUNCH_DIMS, CUstream stream, void **params, void **extra), \
	  (f, gx, gy, gz, bx, by, bz, shared, stream, params, extra)) \
	X(cuLaunchKernelEx, , 11060, _ptsz, 11060, \
	  (const CUlaunchConfig *config, CUfunction f, void **params, void **extra), \
	  (config, f, params, extra)) \
	X(cuMemAllocAsync, , 11020, _ptsz, 11020, (CUdeviceptr *addr, size_t size, CUstream stream), \
	  (addr, size, stream)) \
	X(cuMemAllocFromPoolAsync, , 11020, _ptsz, 11020, \
	  (CUdeviceptr *addr, size_t size, CUmemoryPool pool, CUstream stream), \
	  (addr, size, pool, stream)) \
	X(cuMemFreeAsync, , 11020, _ptsz, 11020, (CUdeviceptr addr, CUstream stream), (addr, stream)) \
	X(cuStreamBeginCapture, _v2, 10010, _ptsz, 10010, \
	  (CUstream stream, CUstreamCaptureMode mode), (stream, mode)) \
	X(cuStreamBeginCaptureToCig, , 13010, _ptsz, 13010, \
	  (CUstream stream, CUstreamCigCaptureParams *params), (stream, params)) \
	X(cuStreamBeginCaptureToGraph, , 12030, _ptsz, 12030, \
	  (CUstream stream, CUgraph graph, const CUgraphNode *deps, const CUgraphEdgeData *edges, \
	   size_t count, CUstreamCaptureMode mode), (stream, graph, deps, edges, count, mode)) \
	X(cuStreamBeginRecaptureToGraph, , 13030, _ptsz, 13030, \
	  (CUstream stream, CUstreamCaptureMode mode, CUgraph graph, \
	   CUgraphRecaptureCallback callback, void *data), (stream, mode, graph, callback, data)) \
	X(cuStreamEndCapture, , 10000, _ptsz, 10000, (CUstream stream, CUgraph *graph), \
	  (stream, graph))

/*
 * Copies and memsets. A row of GB_STREAM_CALLS, then the stream, whether the call is one of the
 * blocking forms, and its description by a function of interpose/describe.h. What makes a stream
 * wait is here too: a move waits for the GPU without a limit, so none may be queued in a pause.
 */
#define GB_SYNC_AND_ASYNC(X, name, sync, async, version, params, args, described) \
	X(name, sync, version, _ptds, 7000, params, args, NULL, true, described) \
	X(name##Async, async, version, _ptsz, 7000, (GB_UNPACK params, CUstream stream), \
	  (GB_UNPACK args, stream), stream, false, described)

#define GB_MEMSETS(X, bits, type) \
	GB_SYNC_AND_ASYNC(X, cuMemsetD##bits, _v2, , 3020, (CUdeviceptr dst, type value, size_t n), \
			  (dst, value, n), gb_fill(dst, 0, value, sizeof(value), n, 1)) \
	GB_SYNC_AND_ASYNC(X, cuMemsetD2D##bits, _v2, , 3020, \
			  (CUdeviceptr dst, size_t pitch, type value, size_t width, size_t rows), \
			  (dst, pitch, value, width, rows), \
			  gb_fill(dst, pitch, value, sizeof(value), width, rows))

#define GB_COPY_CALLS(X) \
	GB_SYNC_AND_ASYNC(X, cuMemcpy, , , 4000, (CUdeviceptr dst, CUdeviceptr src, size_t size), \
			  (dst, src, size), gb_copy_1d(dst, src, size)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpyPeer, , , 4000, \
			  (CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from, size_t size), \
			  (dst, to, src, from, size), gb_copy_1d(dst, src, size)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpyHtoD, _v2, _v2, 3020, \
			  (CUdeviceptr dst, const void *src, size_t size), (dst, src, size), \
			  gb_copy_1d(dst, (CUdeviceptr)src, size)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpyDtoH, _v2, _v2, 3020, (void *dst, CUdeviceptr src, size_t size), \
			  (dst, src, size), gb_copy_1d((CUdeviceptr)dst, src, size)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpyDtoD, _v2, _v2, 3020, \
			  (CUdeviceptr dst, CUdeviceptr src, size_t size), (dst, src, size), \
			  gb_copy_1d(dst, src, size)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpy2D, _v2, _v2, 3020, (const CUDA_MEMCPY2D *copy), (copy), \
			  gb_copy_2d(copy)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpy3D, _v2, _v2, 3020, (const CUDA_MEMCPY3D *copy), (copy), \
			  gb_copy_3d(copy)) \
	GB_SYNC_AND_ASYNC(X, cuMemcpy3DPeer, , , 4000, (const CUDA_MEMCPY3D_PEER *copy), (copy), \
			  gb_copy_3d(copy)) \
	GB_MEMSETS(X, 8, unsigned char) \
	GB_MEMSETS(X, 16, unsigned short) \
	GB_MEMSETS(X, 32, unsigned int) \
	X(cuMemcpy2DUnaligned, _v2, 3020, _ptds, 7000, (const CUDA_MEMCPY2D *copy), (copy), NULL, \
	  true, gb_copy_2d(copy)) \
	X(cuMemcpyAtoD, _v2, 3020, _ptds, 7000, \
	  (CUdeviceptr dst, CUarray src, size_t offset, size_t size), (dst, src, offset, size), \
	  NULL, true, gb_copy_from_array(dst, src, offset, size)) \
	X(cuMemcpyDtoA, _v2, 3020, _ptds, 7000, \
	  (CUarray dst, size_t offset, CUdeviceptr src, size_t size), (dst, offset, src, size), \
	  NULL, true, gb_copy_to_array(dst, offset, src, size)) \
	X(cuMemcpyBatchAsync, , 12080, _ptsz, 12080, \
	  (CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count, \
	   CUmemcpyAttributes *attrs, size_t *firsts, size_t n, size_t *failed, CUstream stream), \
	  (dsts, srcs, sizes, count, attrs, firsts, n, failed, stream), stream, false, \
	  gb_copy_batch(dsts, srcs, sizes, count, attrs, firsts, n)) \
	X(cuMemcpyBatchAsync, _v2, 13000, _ptsz, 13000, \
	  (CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count, \
	   CUmemcpyAttributes *attrs, size_t *firsts, size_t n, CUstream stream), \
	  (dsts, srcs, sizes, count, attrs, firsts, n, stream), stream, false, \
	  gb_copy_batch(dsts, srcs, sizes, count, attrs, firsts, n)) \
	X(cuMemcpy3DBatchAsync, , 12080, _ptsz, 12080, \
	  (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, size_t *failed, unsigned long long flags, \
	   CUstream stream), (count, ops, failed, flags, stream), stream, false, \
	  gb_copy_3d_batch(ops, count)) \
	X(cuMemcpy3DBatchAsync, _v2, 13000, _ptsz, 13000, \
	  (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, unsigned long long flags, CUstream stream), \
	  (count, ops, flags, stream), stream, false, gb_copy_3d_batch(ops, count)) \
	X(cuMemcpyWithAttributesAsync, , 13020, _ptsz, 13020, \
	  (CUdeviceptr dst, CUdeviceptr src, size_t size, CUmemcpyAttributes *attr, \
	   CUstream stream), (dst, src, size, attr, stream), stream, false, \
	  gb_copy_with_attributes(dst, src, size, attr)) \
	X(cuMemcpy3DWithAttributesAsync, , 13020, _ptsz, 13020, \
	  (CUDA_MEMCPY3D_BATCH_OP *op, unsigned long long flags, CUstream stream), \
	  (op, flags, stream), stream, false, gb_copy_3d_batch(op, 1)) \
	X(cuFabricCpyBatchAsync, , 13050, _ptsz, 13050, \
	  (size_t count, CUDA_FABRIC_COPY_BATCH_OP *ops, unsigned long long flags, CUstream stream), \
	  (count, ops, flags, stream), stream, false, gb_opaque()) \
	X(cuMemBatchDecompressAsync, , 12060, _ptsz, 12060, \
	  (CUmemDecompressParams *ops, size_t count, unsigned int flags, size_t *failed, \
	   CUstream stream), (ops, count, flags, failed, stream), stream, false, gb_opaque()) \
	X(cuLaunchHostFunc, , 10000, _ptsz, 10000, \
	  (CUstream stream, void (*fn)(void *data), void *data), (stream, fn, data), stream, false, \
	  gb_read_only()) \
	X(cuLaunchHostFunc, _v2, 13010, _ptsz, 13010, \
	  (CUstream stream, void (*fn)(void *data), void *data, unsigned int mode), \
	  (stream, fn, data, mode), stream, false, gb_read_only()) \
	X(cuStreamAddCallback, , 5000, _ptsz, 7000, \
	  (CUstream stream, CUstreamCallback fn, void *data, unsigned int flags), \
	  (stream, fn, data, flags), stream, false, gb_read_only()) \
	X(cuWaitExternalSemaphoresAsync, , 10000, _ptsz, 10000, \
	  (const CUexternalSemaphore *semaphores, const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *waits, \
	   unsigned int count, CUstream stream), (semaphores, waits, count, stream), stream, false, \
	  gb_read_only()) \
	X(cuStreamWaitEvent, , 3020, _ptsz, 7000, \
	  (CUstream stream, CUevent event, unsigned int flags), (stream, event, flags), stream, \
	  false, gb_read_only()) \
	X(cuStreamUpdateCaptureDependencies, , 11030, _ptsz, 11030, \
	  (CUstream stream, CUgraphNode *deps, size_t count, unsigned int flags), \
	  (stream, deps, count, flags), stream, false, gb_read_only()) \
	X(cuStreamUpdateCaptureDependencies, _v2, 12030, _ptsz, 12030, \
	  (CUstream stream, CUgraphNode *deps, const CUgraphEdgeData *edges, size_t count, \
	   unsigned int flags), (stream, deps, edges, count, flags), stream, false, gb_read_only()) \
	X(cuStreamWaitValue32, _v2, 11070, _ptsz, 11070, \
	  (CUstream stream, CUdeviceptr addr, uint32_t value, unsigned int flags), \
	  (stream, addr, value, flags), stream, false, gb_read_only()) \
	X(cuStreamWaitValue64, _v2, 11070, _ptsz, 11070, \
	  (CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned int flags), \
	  (stream, addr, value, flags), stream, false, gb_read_only()) \
	X(cuStreamBatchMemOp, _v2, 11070, _ptsz, 11070, \
	  (CUstream stream, unsigned int count, CUstreamBatchMemOpParams *ops, unsigned int flags), \
	  (stream, count, ops, flags), stream, false, gb_opaque()) \
	X(cuStreamWriteValue32, _v2, 11070, _ptsz, 11070, \
	  (CUstream stream, CUdeviceptr dst, uint32_t value, unsigned int flags), \
	  (stream, dst, value, flags), stream, false, gb_store(dst, sizeof(value))) \
	X(cuStreamWriteValue64, _v2, 11070, _ptsz, 11070, \
	  (CUstream stream, CUdeviceptr dst, cuuint64_t value, unsigned int flags), \
	  (stream, dst, value, flags), stream, false, gb_store(dst, sizeof(value)))

/* clang-format on */

#endif
