/* What a program asks about an address. Spilled memory must look like VRAM. */
#include "alloc/alloc.h"
#include "interpose/hooks.h"
#include "memory/region.h"

CUresult gb_hook_cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr addr)
{
	struct gb_allocation whole;

	if (!gb_describe(addr, &whole))
		return gb_cu.cuMemGetAddressRange_v2(base, size, addr);
	if (base)
		*base = whole.base;
	if (size)
		*size = whole.size;
	return CUDA_SUCCESS;
}

/* What would give away that a region is made of pieces. */
static bool answer_for_region(void *data, CUpointer_attribute attr,
			      const struct gb_allocation *whole)
{
	switch (attr) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)data = whole->ctx;
		return true;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)data = gb_buffer_id(whole->id);
		return true;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)data = whole->base;
		return true;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)data = whole->size;
		return true;
	default:
		return false;
	}
}

/* False for an attribute that the driver has right wherever the memory is. */
static bool answer(void *data, CUpointer_attribute attr, CUdeviceptr addr,
		   const struct gb_allocation *whole)
{
	switch (attr) {
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)data = CU_MEMORYTYPE_DEVICE;
		return true;
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		*(CUdeviceptr *)data = addr;
		return true;
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		*(void **)data = NULL;
		return true;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)data = whole->dev;
		return true;
	default:
		return whole->id && answer_for_region(data, attr, whole);
	}
}

CUresult gb_hook_cuPointerGetAttribute(void *data, CUpointer_attribute attr, CUdeviceptr addr)
{
	struct gb_allocation whole;

	if (data && gb_describe(addr, &whole)) {
		if (attr == CU_POINTER_ATTRIBUTE_HOST_POINTER)
			return CUDA_ERROR_INVALID_VALUE;
		if (answer(data, attr, addr, &whole))
			return CUDA_SUCCESS;
	}
	return gb_cu.cuPointerGetAttribute(data, attr, addr);
}

CUresult gb_hook_cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attrs, void **data,
					CUdeviceptr addr)
{
	CUresult err = gb_cu.cuPointerGetAttributes(count, attrs, data, addr);
	struct gb_allocation whole;

	if (err || !gb_describe(addr, &whole))
		return err;
	for (unsigned int i = 0; i < count; i++)
		answer(data[i], attrs[i], addr, &whole);
	return CUDA_SUCCESS;
}
