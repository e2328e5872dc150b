/* A stand-in for libnvidia-ml.so.1. It sees what the simulated driver holds. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/loader.h"
#include "common/nvml_extra.h"
#include "sim/sim.h"

/* NVML's total has this in it, and CUDA's does not. */
#define RESERVED (6 * MiB)

/* A forked child has to start it again. */
static atomic_int started_in;
static char devices[SIM_MAX_GPUS];

static int index_of(nvmlDevice_t device)
{
	return (int)((char *)device - devices);
}

static nvmlReturn_t check(nvmlDevice_t device, const void *out)
{
	if (started_in != getpid())
		return NVML_ERROR_UNINITIALIZED;
	if (!out || (uintptr_t)device - (uintptr_t)devices >= (uintptr_t)sim_settings()->gpus)
		return NVML_ERROR_INVALID_ARGUMENT;
	return NVML_SUCCESS;
}

static size_t used_of(nvmlDevice_t device)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	typeof(sim_bytes_held) *held = driver ? gb_lookup(driver, "sim_bytes_held") : NULL;

	return (held ? held(index_of(device)) : 0) + sim_shared_others(index_of(device));
}

nvmlReturn_t nvmlInitWithFlags(unsigned int flags)
{
	(void)flags;
	started_in = getpid();
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
	if (!version)
		return NVML_ERROR_INVALID_ARGUMENT;
	*version = sim_settings()->driver_version;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
	nvmlDevice_t chosen = (nvmlDevice_t)((uintptr_t)devices + index);
	nvmlReturn_t err = check(chosen, device);

	if (!err)
		*device = chosen;
	return err;
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t *active)
{
	nvmlReturn_t err = check(device, active);

	if (!err)
		*active = 0;
	return err;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	nvmlReturn_t err = check(device, pci);

	if (err)
		return err;
	*pci = (nvmlPciInfo_t){ .bus = (unsigned int)index_of(device) };
	snprintf(pci->busIdLegacy, sizeof(pci->busIdLegacy), SIM_BUS_ID, pci->bus % SIM_MAX_GPUS);
	return NVML_SUCCESS;
}

/* Figures that only tell the two directions apart. */
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter,
					 unsigned int *kilobytes)
{
	nvmlReturn_t err = check(device, kilobytes);

	if (!err)
		*kilobytes = counter == NVML_PCIE_UTIL_RX_BYTES ? 2 : 1;
	return err;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	nvmlReturn_t err = check(device, memory);
	size_t vram = sim_settings()->vram, used;

	if (err)
		return err;
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	used = used_of(device);
	*memory = (nvmlMemory_v2_t){ nvmlMemory_v2, vram + RESERVED, RESERVED, vram - used, used };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	nvmlMemory_v2_t newer = { .version = nvmlMemory_v2 };
	nvmlReturn_t err = nvmlDeviceGetMemoryInfo_v2(device, memory ? &newer : NULL);

	if (!err)
		*memory = (nvmlMemory_t){ newer.total, newer.free, newer.total - newer.free };
	return err;
}
