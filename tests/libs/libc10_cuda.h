/* A library with the name of PyTorch's allocator, which makes the calls that the real one does. */
#ifndef LIBC10_CUDA_H
#define LIBC10_CUDA_H

#include "common/cuda_extra.h"

GB_EXPORT CUresult stand_in_create(typeof(cuMemCreate) *create,
				   CUmemGenericAllocationHandle *handle, size_t size);

/* Tells the profiler of a block, with a negative @size for a free. Returns what that heard. */
GB_EXPORT int64_t stand_in_report(CUdeviceptr block, int64_t size);

#endif
