/* The program's cuMemAlloc and cuMemFree. These functions take gb_core_lock themselves. */
#ifndef GB_ALLOC_H
#define GB_ALLOC_H

#include "base/driver.h"
#include "core/layout.h"

/* @hint may be NULL. */
CUresult gb_alloc(CUdeviceptr *addr, size_t size, struct gb_hint *hint);
CUresult gb_free(CUdeviceptr addr);

/* The driver has destroyed @ctx, and with it the native memory. Regions must follow. */
void gb_forget_context(CUcontext ctx);

struct gb_allocation {
	CUdeviceptr base;
	size_t size;
	uint64_t id;
	CUcontext ctx;
	CUdevice dev;
};

/* False unless @addr lies in a region. */
bool gb_describe(CUdeviceptr addr, struct gb_allocation *out);

/* Gives the region at @addr the name by which the engine will refer to it. */
void gb_set_owner(CUdeviceptr addr, const void *owner);

/* The engine says that @owner's region holds weights, which its kernels only read. */
void gb_certify_weights(const void *owner);

#endif
