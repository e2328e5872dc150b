/* The part of NVML's ABI that GreenBoost uses. tests/abi compares it with the real nvml.h. */
#ifndef GB_NVML_ABI_H
#define GB_NVML_ABI_H

typedef int nvmlReturn_t;
typedef int nvmlEnableState_t;
typedef int nvmlPcieUtilCounter_t;
typedef struct nvmlDevice_st *nvmlDevice_t;

enum {
	NVML_SUCCESS = 0,
	NVML_ERROR_UNINITIALIZED = 1,
	NVML_ERROR_INVALID_ARGUMENT = 2,
	NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
};

enum {
	NVML_PCIE_UTIL_TX_BYTES = 0,
	NVML_PCIE_UTIL_RX_BYTES = 1,
};

typedef struct {
	unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
	unsigned int version;
	unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

#define nvmlMemory_v2 ((unsigned int)sizeof(nvmlMemory_v2_t) | 2U << 24)

typedef struct {
	char busIdLegacy[16];
	unsigned int domain, bus, device, pciDeviceId, pciSubSystemId;
	char busId[32];
} nvmlPciInfo_t;

#endif
