#include "libs/libc10_cuda.h"

struct device {
	int8_t type, index;
};

/* The real one is in libc10.so. */
GB_EXPORT void
report(void *block, int64_t size, size_t allocated, size_t reserved,
       struct device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

static _Thread_local volatile int64_t heard;

void report(void *block, int64_t size, size_t allocated, size_t reserved, struct device device)
{
	heard = block && allocated == 1 && reserved == 2 && device.type == 1 ? size : 0;
}

int64_t stand_in_report(CUdeviceptr block, int64_t size)
{
	report((void *)block, size, 1, 2, (struct device){ 1, 0 });
	return heard;
}

CUresult stand_in_create(typeof(cuMemCreate) *create, CUmemGenericAllocationHandle *handle,
			 size_t size)
{
	/* On the stack, so that this is no tail call. */
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
	};

	return create(handle, size, &prop, 0);
}
