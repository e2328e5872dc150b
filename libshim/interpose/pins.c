/* Every way in which a program pins RAM for itself, but a host-located cuMemCreate. */
#include "alloc/pins.h"

#include "interpose/hooks.h"

/* @host is read only after a call that worked. */
static CUresult finish(struct gb_pin *pin, CUresult err, void *const *host)
{
	gb_pin_end(pin, err || !host ? NULL : *host);
	return err;
}

CUresult gb_hook_cuMemHostAlloc(void **host, size_t size, unsigned int flags)
{
	struct gb_pin *pin = gb_pin_begin(size);

	if (!pin)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return finish(pin, gb_cu.cuMemHostAlloc(host, size, flags), host);
}

CUresult gb_hook_cuMemAllocHost_v2(void **host, size_t size)
{
	struct gb_pin *pin = gb_pin_begin(size);

	if (!pin)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return finish(pin, gb_cu.cuMemAllocHost_v2(host, size), host);
}

/* Another device's memory is not RAM. */
CUresult gb_hook_cuMemHostRegister_v2(void *host, size_t size, unsigned int flags)
{
	struct gb_pin *pin = gb_pin_begin(flags & CU_MEMHOSTREGISTER_IOMEMORY ? 0 : size);

	if (!pin)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return finish(pin, gb_cu.cuMemHostRegister_v2(host, size, flags), &host);
}

CUresult gb_hook_cuMemFreeHost(void *host)
{
	return gb_unpin(gb_cu.cuMemFreeHost, host);
}

CUresult gb_hook_cuMemHostUnregister(void *host)
{
	return gb_unpin(gb_cu.cuMemHostUnregister, host);
}
