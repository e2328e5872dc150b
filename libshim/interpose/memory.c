/* Allocations, and the questions that a program asks about memory. */
#include "core/alloc.h"
#include "core/capacity.h"
#include "core/handles.h"
#include "interpose/hooks.h"

CUresult gb_hook_cuMemAlloc_v2(CUdeviceptr *addr, size_t size)
{
	struct gb_hint *hint = gb_thread_hint;

	return gb_alloc(addr, size, hint && hint->size == size ? hint : NULL);
}

CUresult gb_hook_cuMemFree_v2(CUdeviceptr addr)
{
	return gb_free(addr);
}

CUresult gb_hook_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
			     const CUmemAllocationProp *prop, unsigned long long flags)
{
	return gb_handle_create(handle, size, prop, flags);
}

CUresult gb_hook_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	return gb_handle_retain(handle, addr);
}

CUresult gb_hook_cuMemRelease(CUmemGenericAllocationHandle handle)
{
	return gb_handle_release(handle);
}

CUresult gb_hook_cuMemMap(CUdeviceptr addr, size_t size, size_t offset,
			  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	return gb_handle_map(addr, size, offset, handle, flags);
}

CUresult gb_hook_cuMemUnmap(CUdeviceptr addr, size_t size)
{
	return gb_handle_unmap(addr, size);
}

/* The driver is asked first, so that odd arguments get its own answer. */
CUresult gb_hook_cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	CUresult err = gb_cu.cuMemGetInfo_v2(avail, total);

	if (!err)
		gb_report_memory(avail, total);
	return err;
}

CUresult gb_hook_cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	CUresult err = gb_cu.cuDeviceTotalMem_v2(total, dev);

	if (!err)
		gb_report_total(dev, total);
	return err;
}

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

/* False for an attribute that is the same for an extent as for one device allocation. */
static bool answer(void *data, CUpointer_attribute attr, CUdeviceptr addr,
		   const struct gb_allocation *whole)
{
	switch (attr) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)data = whole->ctx;
		return true;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)data = CU_MEMORYTYPE_DEVICE;
		return true;
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		*(CUdeviceptr *)data = addr;
		return true;
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		*(void **)data = NULL;
		return true;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		/* The driver counts its own from 1, and the top bit keeps clear of them. */
		*(unsigned long long *)data = whole->id | 1ULL << 63;
		return true;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)data = whole->dev;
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
