/* The program's allocations. These functions take gb_core_lock themselves. */
#ifndef GB_ALLOC_H
#define GB_ALLOC_H

#include "cuda/driver.h"
#include "policy/layout.h"

/* What the engine has said about the allocation that this thread is making, or NULL. */
extern _Thread_local struct gb_hint *gb_thread_hint;

/* @hint may be NULL. */
CUresult gb_alloc(CUdeviceptr *addr, size_t size, struct gb_hint *hint);

/*
 * The stream-ordered form, from @pool or with NULL from the current one. False, with nothing done,
 * for a call that is the driver's affair. A region is ready at once, which is early enough.
 */
bool gb_alloc_ordered(CUdeviceptr *addr, size_t size, struct gb_hint *hint, CUmemoryPool pool,
		      CUstream stream, CUresult *err);

CUresult gb_mempool_create(CUmemoryPool *handle, const CUmemPoolProps *props);
CUresult gb_mempool_destroy(CUmemoryPool handle);

struct gb_allocation {
	CUdeviceptr base;
	size_t size;
	uint64_t id; /* 0, and no context, for a mapping of the program's own */
	CUcontext ctx;
	CUdevice dev;
};

/* False unless @addr lies in a region, or in a mapping that is in RAM instead of VRAM. */
bool gb_describe(CUdeviceptr addr, struct gb_allocation *out);
/* The same for regions alone, under gb_core_lock. Returns the one that holds @addr, or NULL. */
struct gb_region *gb_describe_in_region(CUdeviceptr addr, struct gb_allocation *out);

/* Refuses a region, and says why: whoever it was shared with would not follow its moves. */
CUresult gb_check_shareable(CUdeviceptr addr);

/* Gives the region at @addr the name by which the engine will refer to it. */
void gb_set_owner(CUdeviceptr addr, const void *owner);

/* The engine says that @owner's region holds weights, which its kernels only read. */
void gb_certify_weights(const void *owner);

/* The same for each owner that @holds_weights. An owner outlives its region, which is locked. */
void gb_certify_weights_if(bool (*holds_weights)(const void *owner));

#endif
