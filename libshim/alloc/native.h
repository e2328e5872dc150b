/* Allocations that the driver's own cuMemAlloc makes. They are counted, and never move. */
#ifndef GB_NATIVE_H
#define GB_NATIVE_H

#include "budget/device.h"

/* The VRAM that one of @size takes. */
size_t gb_native_charge(const struct gb_device *dev, size_t size);

/* Whether a request has to be able to move, although it may fit. @hint may be NULL. */
bool gb_must_be_movable(const struct gb_device *dev, size_t size, const struct gb_hint *hint);

CUresult gb_native_alloc(struct gb_device *dev, CUdeviceptr *addr, size_t size);

/*
 * Any address that is not a region's, in the order of @stream if there is one. Drops gb_core_lock
 * while the driver works, because cuMemFree waits for the GPU.
 */
CUresult gb_native_free(CUdeviceptr addr, CUstream stream);

/* The driver has freed whichever starts at @addr. */
void gb_native_forget(CUdeviceptr addr);

/* The driver has freed them with their context. */
void gb_native_forget_context(CUcontext ctx);

#endif
