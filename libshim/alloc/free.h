/* The program's frees, and the end of a context. These functions take gb_core_lock themselves. */
#ifndef GB_FREE_H
#define GB_FREE_H

#include "cuda/driver.h"

/* In the order of @stream, if there is one. */
CUresult gb_free(CUdeviceptr addr, CUstream stream);

/*
 * Around a call that may destroy @ctx, until that has been forgotten: keeps the shim's own
 * threads out of the driver. The first suspends drains, which the caller resumes.
 */
void gb_context_may_end(CUcontext ctx);
void gb_context_call_done(void);

/* The driver has destroyed @ctx, and with it the native memory. Regions must follow. */
void gb_forget_context(CUcontext ctx);

/* Before the program is given @ctx, in which it may use memory that has outlived another. */
void gb_context_began(CUcontext ctx);

#endif
