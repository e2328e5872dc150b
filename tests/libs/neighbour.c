/* Another library in the process: preloaded, it wraps a function the usual way. */
#include <dlfcn.h>
#include <stdio.h>

#include "common/cuda_extra.h"

GB_EXPORT void *neighbour_lookup(void *handle, const char *name);

void *neighbour_lookup(void *handle, const char *name)
{
	/* Volatile, or a tail call would make the look-up the caller's. */
	void *volatile symbol = dlsym(handle, name);

	return symbol;
}

/* If dlsym took the shim for its caller, this would find itself, or skip a library. */
CUresult cuInit(unsigned int flags)
{
	typeof(cuInit) *next = neighbour_lookup(RTLD_NEXT, "cuInit");

	if (!next || next == cuInit)
		return CUDA_ERROR_UNKNOWN;
	puts("neighbour");
	return next(flags);
}
