/*
 * The driver as the tests see it: prototypes of everything in base/cuda_calls.h, and what a
 * program needs beyond that. tests/abi checks these tables too.
 */
#ifndef GB_CUDA_EXTRA_H
#define GB_CUDA_EXTRA_H

#include "base/cuda_abi.h"
#include "base/cuda_calls.h"
#include "base/util.h"

typedef int CUjit_option;
typedef int CUlibraryOption;
typedef struct CUlib_st *CUlibrary;

enum {
	CUDA_ERROR_NO_DEVICE = 100,
	CUDA_ERROR_INVALID_IMAGE = 200,
	CUDA_ERROR_INVALID_PTX = 218,
	CUDA_ERROR_NOT_READY = 600,
	CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
	CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
	CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
	CUDA_ERROR_MISALIGNED_ADDRESS = 716,
	CUDA_ERROR_STREAM_CAPTURE_MERGE = 902,
	CUDA_ERROR_STREAM_CAPTURE_UNMATCHED = 903,
	CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
	CUDA_ERROR_CAPTURED_EVENT = 907,
	CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908,

	CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
	CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
	CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,

	CU_GET_PROC_ADDRESS_SUCCESS = 0,
	CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND = 1,
	CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT = 2,

	CU_MEM_ACCESS_FLAGS_PROT_NONE = 0,
	CU_MEM_ACCESS_FLAGS_PROT_READ = 1,
	CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
	CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
};

/* clang-format off */

/* Rows as in GB_PLAIN_CALLS. */
#define GB_EXTRA_CALLS(X) \
	X(cuCtxCreate, _v2, 3020, (CUcontext *ctx, unsigned int flags, CUdevice dev)) \
	X(cuCtxGetDevice, _v2, 13000, (CUdevice *dev, CUcontext ctx)) \
	X(cuCtxSetCurrent, , 4000, (CUcontext ctx)) \
	X(cuCtxSynchronize, _v2, 13000, (CUcontext ctx)) \
	X(cuDeviceGet, , 2000, (CUdevice *dev, int ordinal)) \
	X(cuDeviceGetCount, , 2000, (int *count)) \
	X(cuDeviceGetName, , 2000, (char *name, int size, CUdevice dev)) \
	X(cuDeviceTotalMem, , 2000, (unsigned int *total, CUdevice dev)) \
	X(cuEventSynchronize, , 2000, (CUevent event)) \
	X(cuGraphDestroy, , 10000, (CUgraph graph)) \
	X(cuGraphExecDestroy, , 10000, (CUgraphExec exec)) \
	X(cuGraphInstantiateWithFlags, , 11040, \
	  (CUgraphExec *exec, CUgraph graph, unsigned long long flags)) \
	X(cuInit, , 2000, (unsigned int flags)) \
	X(cuLibraryGetKernel, , 12000, (CUkernel *k, CUlibrary library, const char *name)) \
	X(cuLibraryLoadData, , 12000, \
	  (CUlibrary *library, const void *image, CUjit_option *jit, void **jit_values, \
	   unsigned int jit_count, CUlibraryOption *options, void **values, unsigned int count)) \
	X(cuLibraryUnload, , 12000, (CUlibrary library)) \
	X(cuMemFreeHost, , 2000, (void *host)) \
	X(cuMemHostAlloc, , 2020, (void **host, size_t size, unsigned int flags))

/* Twins that the shim has no use for. Rows as in GB_STREAM_CALLS. */
#define GB_EXTRA_TWINS(X) \
	X(cuEventRecord, , 2000, _ptsz, 7000, (CUevent event, CUstream stream), (event, stream)) \
	X(cuStreamGetCaptureInfo, , 10010, _ptsz, 10010, \
	  (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id), (stream, status, id)) \
	X(cuStreamSynchronize, , 2000, _ptsz, 7000, (CUstream stream), (stream)) \
	X(cuStreamWaitEvent, , 3020, _ptsz, 7000, \
	  (CUstream stream, CUevent event, unsigned int flags), (stream, event, flags))

#define GB_ALL_SINGLE_CALLS(X) GB_PLAIN_CALLS(X) GB_HOOKED_CALLS(X) GB_EXTRA_CALLS(X)
#define GB_ALL_TWIN_CALLS(X) GB_STREAM_CALLS(X) GB_COPY_CALLS(X) GB_EXTRA_TWINS(X)

/* clang-format on */

/* tests/abi wants the tables alone, beside the real prototypes. */
#ifndef GB_NO_PROTOTYPES
#define GB_PROTOTYPE(name, suffix, version, params, ...) GB_EXPORT CUresult name##suffix params;
#define GB_PROTOTYPE_AND_TWIN(name, suffix, version, twin, twin_version, params, ...) \
	GB_EXPORT CUresult name##suffix params;                                       \
	GB_EXPORT CUresult name##suffix##twin params;

GB_ALL_SINGLE_CALLS(GB_PROTOTYPE)
GB_ALL_TWIN_CALLS(GB_PROTOTYPE_AND_TWIN)
#endif

#endif
