/*
 * The program's own cuMemCreate, as llama.cpp's scratch pool uses it. The memory is counted
 * until the last reference and mapping are gone, and it never moves. These functions take
 * gb_core_lock themselves.
 */
#ifndef GB_HANDLES_H
#define GB_HANDLES_H

#include "base/driver.h"

CUresult gb_handle_create(CUmemGenericAllocationHandle *handle, size_t size,
			  const CUmemAllocationProp *prop, unsigned long long flags);
CUresult gb_handle_retain(CUmemGenericAllocationHandle *handle, void *addr);
CUresult gb_handle_release(CUmemGenericAllocationHandle handle);
CUresult gb_handle_map(CUdeviceptr addr, size_t size, size_t offset,
		       CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult gb_handle_unmap(CUdeviceptr addr, size_t size);

#endif
