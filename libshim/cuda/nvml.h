/* The real NVML's entry points. The shim never loads or initialises it. */
#ifndef GB_NVML_H
#define GB_NVML_H

#include <stdbool.h>

#include "cuda/nvml_abi.h"

/* clang-format off */
#define GB_NVML_CALLS(X) \
	X(nvmlDeviceGetDisplayActive, (nvmlDevice_t device, nvmlEnableState_t *active)) \
	X(nvmlDeviceGetHandleByIndex_v2, (unsigned int index, nvmlDevice_t *device)) \
	X(nvmlDeviceGetMemoryInfo, (nvmlDevice_t device, nvmlMemory_t *memory)) \
	X(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t device, nvmlMemory_v2_t *memory)) \
	X(nvmlDeviceGetPciInfo_v3, (nvmlDevice_t device, nvmlPciInfo_t *pci)) \
	X(nvmlDeviceGetPcieThroughput, \
	  (nvmlDevice_t device, nvmlPcieUtilCounter_t counter, unsigned int *kilobytes)) \
	X(nvmlInitWithFlags, (unsigned int flags)) \
	X(nvmlSystemGetCudaDriverVersion, (int *version))
/* clang-format on */

#define GB_NVML_MEMBER(name, params) nvmlReturn_t(*name) params;

/* What the library lacks is NULL. */
struct gb_nvml {
	GB_NVML_CALLS(GB_NVML_MEMBER)
};

/* False for as long as the program has not loaded libnvidia-ml.so.1. */
bool gb_nvml_bind(struct gb_nvml *nvml);

/* As gb_driver_version(), for a program that has initialised NVML. */
int gb_nvml_driver_version(void);

#endif
