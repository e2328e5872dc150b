/* What the GPUs say about themselves. */
#include <stdio.h>
#include <string.h>

#include "sim/sim.h"

bool sim_device_exists(CUdevice dev)
{
	return dev >= 0 && dev < sim_settings()->gpus;
}

static CUresult check_query(const void *out, CUdevice dev)
{
	if (!out)
		return CUDA_ERROR_INVALID_VALUE;
	return sim_device_exists(dev) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
	if (!version)
		return CUDA_ERROR_INVALID_VALUE;
	*version = sim_settings()->driver_version;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	SIM_ENTER(0);

	if (!count)
		return CUDA_ERROR_INVALID_VALUE;
	*count = sim_settings()->gpus;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *dev, int ordinal)
{
	SIM_ENTER(0);
	CUresult err = check_query(dev, ordinal);

	if (!err)
		*dev = ordinal;
	return err;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice dev)
{
	SIM_ENTER(0);
	CUresult err = check_query(size > 0 ? name : NULL, dev);

	if (!err)
		snprintf(name, size, "Simulated GPU");
	return err;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice dev)
{
	SIM_ENTER(0);
	CUresult err = check_query(size > 0 ? id : NULL, dev);

	if (!err)
		snprintf(id, size, SIM_BUS_ID, dev);
	return err;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *dev, const char *id)
{
	SIM_ENTER(0);
	char own[32];

	for (int i = 0; dev && id && sim_device_exists(i); i++) {
		snprintf(own, sizeof(own), SIM_BUS_ID, i);
		if (!strcmp(own, id)) {
			*dev = i;
			return CUDA_SUCCESS;
		}
	}
	return dev && id ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	SIM_ENTER(0);
	CUresult err = check_query(total, dev);

	if (!err)
		*total = sim_settings()->vram;
	return err;
}

/* The 32-bit variant, which a shim must not mistake for the one that it hooks. */
CUresult cuDeviceTotalMem(unsigned int *total, CUdevice dev)
{
	SIM_ENTER(0);
	CUresult err = check_query(total, dev);

	if (!err)
		*total = (unsigned int)min_size(sim_settings()->vram, UINT32_MAX);
	return err;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attr, CUdevice dev)
{
	static const struct {
		int attr, value, since;
	} known[] = {
		{ CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX, 0 },
		{ CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, SIM_ALIGNMENT, 0 },
		{ CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4, 0 },
		{ CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 0, 0 },
		{ CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8, 0 },
		{ CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 6, 0 },
		{ CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1, 10020 },
		{ CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, -1, 12020 },
	};
	SIM_ENTER(0);
	CUresult err = check_query(value, dev);

	if (err)
		return err;
	if (attr == CU_DEVICE_ATTRIBUTE_INTEGRATED) {
		*value = sim_settings()->integrated;
		return CUDA_SUCCESS;
	}
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (known[i].attr == attr && known[i].since <= sim_settings()->driver_version) {
			*value = known[i].value;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_INVALID_VALUE;
}
