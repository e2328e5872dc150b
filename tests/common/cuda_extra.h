/*
 * The driver as the tests see it: prototypes of everything in base/cuda_calls.h, and what a
 * program needs beyond that. The ABI test checks these against cuda.h too.
 */
#ifndef GB_CUDA_EXTRA_H
#define GB_CUDA_EXTRA_H

#include "base/cuda_abi.h"
#include "base/util.h"
#include "common/extra_calls.h"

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

#define GB_PROTOTYPE(name, suffix, version, params, ...) GB_EXPORT CUresult name##suffix params;
#define GB_PROTOTYPE_AND_TWIN(name, suffix, version, twin, twin_version, params, ...) \
	GB_EXPORT CUresult name##suffix params;                                       \
	GB_EXPORT CUresult name##suffix##twin params;

GB_ALL_SINGLE_CALLS(GB_PROTOTYPE)
GB_ALL_TWIN_CALLS(GB_PROTOTYPE_AND_TWIN)

#endif
