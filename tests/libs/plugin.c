/* A library that finds the driver as a static CUDA runtime does, and allocates when asked to. */
#include <dlfcn.h>

#include "scenarios/card.h"

#define CALL(name, ...) ((typeof(&(name)))dlsym(driver, #name))(__VA_ARGS__)

GB_EXPORT CUresult plugin_allocate(void);

CUresult plugin_allocate(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	CUdeviceptr addr;
	CUcontext ctx;

	if (CALL(cuInit, 0) || CALL(cuDevicePrimaryCtxRetain, &ctx, 0) ||
	    CALL(cuCtxSetCurrent, ctx))
		return CUDA_ERROR_UNKNOWN;
	return CALL(cuMemAlloc_v2, &addr, BIG);
}
