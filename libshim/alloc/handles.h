/*
 * The program's own cuMemCreate, as llama.cpp's scratch pool and PyTorch's expandable segments
 * use it. The memory is counted until the last reference and mapping are gone, and RAM stands in
 * when VRAM is full. These functions take gb_core_lock themselves, but for the last.
 */
#ifndef GB_HANDLES_H
#define GB_HANDLES_H

#include "cuda/driver.h"
#include "policy/layout.h"

/* @hint may be NULL. */
CUresult gb_handle_create(CUmemGenericAllocationHandle *handle, size_t size,
			  const CUmemAllocationProp *prop, unsigned long long flags,
			  const struct gb_hint *hint);
CUresult gb_handle_retain(CUmemGenericAllocationHandle *handle, void *addr);
CUresult gb_handle_release(CUmemGenericAllocationHandle handle);
CUresult gb_handle_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle);
CUresult gb_handle_export(void *shared, CUmemGenericAllocationHandle handle,
			  CUmemAllocationHandleType type, unsigned long long flags);
CUresult gb_handle_map(CUdeviceptr addr, size_t size, size_t offset,
		       CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult gb_handle_set_access(CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc,
			      size_t count);
CUresult gb_handle_unmap(CUdeviceptr addr, size_t size);

/* What is mapped in this range is about to be exported, and never moves again. */
void gb_handles_pin(CUdeviceptr addr, size_t size);

/* Handles outlive @ctx, but it can no longer move them. */
void gb_handles_forget_context(CUcontext ctx);

#endif
