/* A library with the name of PyTorch's allocator, from inside which cuMemCreate can be called. */
#include "common/cuda_extra.h"

GB_EXPORT CUresult stand_in_create(typeof(cuMemCreate) *create,
				   CUmemGenericAllocationHandle *handle, size_t size);

CUresult stand_in_create(typeof(cuMemCreate) *create, CUmemGenericAllocationHandle *handle,
			 size_t size)
{
	/* On the stack, so that this is no tail call. */
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
	};

	return create(handle, size, &prop, 0);
}
