/* Every way to allocate, share and free device memory. Managed memory is left to the driver. */
#include "accel/operands.h"
#include "accel/streaming.h"
#include "alloc/alloc.h"
#include "alloc/free.h"
#include "alloc/handles.h"
#include "alloc/ipc.h"
#include "api/role.h"
#include "engines/torch.h"
#include "interpose/hooks.h"

CUresult gb_hook_cuMemAlloc_v2(CUdeviceptr *addr, size_t size)
{
	struct gb_hint *said = gb_thread_hint, mixed = { .size = size, .mixed = true }, role;

	if (gb_role_hint(&role, size))
		return gb_alloc(addr, size, &role);
	if (said && said->size == size)
		return gb_alloc(addr, size, said);
	if (!gb_torch_loaded())
		return gb_alloc(addr, size, NULL);
	gb_torch_grows();
	return gb_alloc(addr, size, &mixed);
}

/* The pitch that the driver would choose, or 0 for a call that it would refuse. */
static size_t pitch_for(size_t width, size_t rows, unsigned int element)
{
	size_t align, most, pitch;
	CUdevice dev;

	if ((element != 4 && element != 8 && element != 16) || gb_cu.cuCtxGetDevice(&dev))
		return 0;
	align = (size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 0);
	most = (size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_MAX_PITCH, 0);
	pitch = align && width <= most ? round_up(width, align) : 0;
	return rows && pitch <= min_size(most, SIZE_MAX / rows) ? pitch : 0;
}

CUresult gb_hook_cuMemAllocPitch_v2(CUdeviceptr *addr, size_t *pitch, size_t width, size_t rows,
				    unsigned int element)
{
	size_t chosen = addr && pitch ? pitch_for(width, rows, element) : 0;
	struct gb_hint role;
	CUresult err;

	if (!chosen)
		return gb_cu.cuMemAllocPitch_v2(addr, pitch, width, rows, element);
	err = gb_alloc(addr, chosen * rows, gb_role_hint(&role, chosen * rows));
	if (!err)
		*pitch = chosen;
	return err;
}

static CUresult freed(CUresult err)
{
	gb_operands_trim();
	gb_streaming_trim();
	return err;
}

CUresult gb_hook_cuMemFree_v2(CUdeviceptr addr)
{
	return freed(gb_free(addr, NULL));
}

static bool alloc_ordered(CUdeviceptr *addr, size_t size, CUmemoryPool pool, CUstream stream,
			  CUresult *err)
{
	struct gb_hint mixed = { .size = size, .mixed = true }, role;

	if (gb_role_hint(&role, size))
		return gb_alloc_ordered(addr, size, &role, pool, stream, err);
	return gb_alloc_ordered(addr, size, gb_torch_loaded() ? &mixed : NULL, pool, stream, err);
}

CUresult gb_hook_cuMemAllocAsync(typeof(gb_cu.cuMemAllocAsync) real, CUstream zero,
				 CUdeviceptr *addr, size_t size, CUstream stream)
{
	CUresult err;

	if (alloc_ordered(addr, size, NULL, stream ? stream : zero, &err))
		return err;
	return real(addr, size, stream);
}

CUresult gb_hook_cuMemAllocFromPoolAsync(typeof(gb_cu.cuMemAllocFromPoolAsync) real, CUstream zero,
					 CUdeviceptr *addr, size_t size, CUmemoryPool pool,
					 CUstream stream)
{
	CUresult err;

	if (pool && alloc_ordered(addr, size, pool, stream ? stream : zero, &err))
		return err;
	return real(addr, size, pool, stream);
}

CUresult gb_hook_cuMemFreeAsync(typeof(gb_cu.cuMemFreeAsync) real, CUstream zero, CUdeviceptr addr,
				CUstream stream)
{
	(void)real;
	return freed(gb_free(addr, stream ? stream : zero));
}

CUresult gb_hook_cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
	return gb_mempool_create(pool, props);
}

CUresult gb_hook_cuMemPoolDestroy(CUmemoryPool pool)
{
	return gb_mempool_destroy(pool);
}

/* Only PyTorch's own allocator is known to give its handles to no call that the shim misses. */
CUresult gb_hook_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
			     const CUmemAllocationProp *prop, unsigned long long flags)
{
	struct gb_hint mixed = { .size = size, .mixed = true }, role;

	/*
	 * To be cold, this memory would have to move, which changes its handle. So that role is
	 * ignored.
	 */
	if (gb_role_hint(&role, size) && role.claim != GB_CLAIM_LAST)
		return gb_handle_create(handle, size, prop, flags, &role);
	if (!gb_torch_allocator_has(gb_hook_caller))
		return gb_handle_create(handle, size, prop, flags, NULL);
	gb_torch_grows();
	return gb_handle_create(handle, size, prop, flags, &mixed);
}

CUresult gb_hook_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	return gb_handle_retain(handle, addr);
}

CUresult gb_hook_cuMemRelease(CUmemGenericAllocationHandle handle)
{
	return freed(gb_handle_release(handle));
}

CUresult gb_hook_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
							CUmemGenericAllocationHandle handle)
{
	return gb_handle_properties(prop, handle);
}

CUresult gb_hook_cuMemMap(CUdeviceptr addr, size_t size, size_t offset,
			  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	return gb_handle_map(addr, size, offset, handle, flags);
}

CUresult gb_hook_cuMemSetAccess(CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc,
				size_t count)
{
	return gb_handle_set_access(addr, size, desc, count);
}

CUresult gb_hook_cuMemUnmap(CUdeviceptr addr, size_t size)
{
	return freed(gb_handle_unmap(addr, size));
}

CUresult gb_hook_cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
					      CUmemAllocationHandleType type,
					      unsigned long long flags)
{
	return gb_handle_export(shared, handle, type, flags);
}

/* Others are about to reach these pages by another way than their address, so they must stay. */
static CUresult share(CUdeviceptr addr, size_t size)
{
	CUresult err = gb_check_shareable(addr);

	if (!err)
		gb_handles_pin(addr, size);
	return err;
}

CUresult gb_hook_cuMemGetHandleForAddressRange(void *shared, CUdeviceptr addr, size_t size,
					       CUmemRangeHandleType type, unsigned long long flags)
{
	CUresult err = share(addr, size);

	return err ? err : gb_cu.cuMemGetHandleForAddressRange(shared, addr, size, type, flags);
}

CUresult gb_hook_cuMulticastBindAddr(CUmemGenericAllocationHandle group, size_t offset,
				     CUdeviceptr addr, size_t size, unsigned long long flags)
{
	CUresult err = share(addr, size);

	return err ? err : gb_cu.cuMulticastBindAddr(group, offset, addr, size, flags);
}

CUresult gb_hook_cuMulticastBindAddr_v2(CUmemGenericAllocationHandle group, CUdevice dev,
					size_t offset, CUdeviceptr addr, size_t size,
					unsigned long long flags)
{
	CUresult err = share(addr, size);

	return err ? err : gb_cu.cuMulticastBindAddr_v2(group, dev, offset, addr, size, flags);
}

CUresult gb_hook_cuLogicalEndpointBindAddr(CUlogicalEndpointId endpoint, CUdevice dev,
					   cuuint64_t offset, void *addr, cuuint64_t size,
					   unsigned long long flags)
{
	CUresult err = share((CUdeviceptr)addr, size);

	return err ? err :
		     gb_cu.cuLogicalEndpointBindAddr(endpoint, dev, offset, addr, size, flags);
}

CUresult gb_hook_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr addr)
{
	return gb_ipc_export(handle, addr);
}

CUresult gb_hook_cuIpcOpenMemHandle_v2(CUdeviceptr *addr, CUipcMemHandle handle, unsigned int flags)
{
	return gb_ipc_open(addr, handle, flags);
}

CUresult gb_hook_cuIpcCloseMemHandle(CUdeviceptr addr)
{
	return gb_ipc_close(addr);
}
