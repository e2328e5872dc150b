/*
 * PyTorch's caching allocator tells its profiler of every block that it hands out or takes back,
 * whether or not one is running. That call crosses from one library to another, and has had this
 * form since 1.13. Without it, each of the allocator's segments counts as one tensor.
 */
#include "base/loader.h"
#include "budget/device.h"
#include "engines/torch.h"
#include "memory/region.h"
#include "memory/tensors.h"

#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define C10_CUDA 1

struct c10_device {
	int8_t type, index;
};

/* @size is negative for a block that is freed. */
GB_EXPORT void gb_c10_report(void *block, int64_t size, size_t allocated, size_t reserved,
			     struct c10_device device) __asm__(REPORT);

/* Python never unloads the library. */
static typeof(gb_c10_report) *real_report(const void *caller)
{
	static void *_Atomic real;

	if (!real)
		real = gb_lookup_linked(caller, REPORT);
	return real;
}

static void note(CUdeviceptr block, int64_t size, CUdevice ordinal)
{
	if (size >= (int64_t)GB_SMALLEST_TENSOR)
		gb_tensor_add((struct gb_range){ block, (size_t)size },
			      gb_devices[ordinal].clock.now, false);
	else if (size <= -(int64_t)GB_SMALLEST_TENSOR)
		gb_tensors_remove((struct gb_range){ block, 1 });
}

/* A forked child frees its parent's tensors, and may have inherited their lock. */
void gb_c10_report(void *block, int64_t size, size_t allocated, size_t reserved,
		   struct c10_device device)
{
	typeof(gb_c10_report) *real = real_report(__builtin_return_address(0));

	if (device.type == C10_CUDA && device.index >= 0 && device.index < GB_MAX_DEVICES &&
	    gb_paged_regions && !gb_devices_inherited) {
		note((CUdeviceptr)block, size, device.index);
		gb_torch_holds(allocated, reserved);
	}
	if (real)
		real(block, size, allocated, reserved, device);
}
