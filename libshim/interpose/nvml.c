/* How much memory there is, as NVML is asked. A program may do that before it loads CUDA. */
#include <string.h>

#include "alloc/capacity.h"
#include "base/loader.h"
#include "base/shim.h"
#include "cuda/nvml.h"
#include "engines/report.h"
#include "interpose/hooks.h"

GB_EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory);
GB_EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory);

/* Replaces the real figures in @card. False if they are to stand. */
static bool report(const struct gb_nvml *nvml, nvmlDevice_t device, struct gb_card *card)
{
	nvmlMemory_v2_t real = { .version = nvmlMemory_v2 };
	nvmlEnableState_t display = 0;
	nvmlPciInfo_t pci;

	/* Every driver that the shim supports has all these calls. */
	if (!gb_shim_enabled(gb_nvml_driver_version) ||
	    nvml->nvmlDeviceGetMemoryInfo_v2(device, &real) ||
	    nvml->nvmlDeviceGetPciInfo_v3(device, &pci))
		return false;
	nvml->nvmlDeviceGetDisplayActive(device, &display);

	/* CUDA leaves out of the total what the driver has reserved. */
	*card = (struct gb_card){ .total = real.total - real.reserved,
				  .avail = real.free,
				  .display = display };
	memcpy(card->bus_id, pci.busIdLegacy, sizeof(pci.busIdLegacy));
	return gb_report_choose(card->total) && gb_report_card(card);
}

/* NVML is asked first, so that odd arguments get its own answer. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	struct gb_nvml nvml;
	struct gb_card card;
	nvmlReturn_t err;

	if (!gb_nvml_bind(&nvml) || !nvml.nvmlDeviceGetMemoryInfo)
		return NVML_ERROR_UNINITIALIZED;
	err = nvml.nvmlDeviceGetMemoryInfo(device, memory);
	if (!err && report(&nvml, device, &card))
		*memory = (nvmlMemory_t){ card.total, card.avail, card.total - card.avail };
	return err;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	struct gb_nvml nvml;
	struct gb_card card;
	nvmlReturn_t err;

	if (!gb_nvml_bind(&nvml) || !nvml.nvmlDeviceGetMemoryInfo_v2)
		return NVML_ERROR_UNINITIALIZED;
	err = nvml.nvmlDeviceGetMemoryInfo_v2(device, memory);
	if (!err && memory->version == nvmlMemory_v2 && report(&nvml, device, &card))
		*memory = (nvmlMemory_v2_t){ nvmlMemory_v2, card.total, 0, card.avail,
					     card.total - card.avail };
	return err;
}

void *gb_dlsym_nvml(void *handle, const char *symbol)
{
	void *hook = NULL, *real = NULL, *found;
	struct gb_nvml nvml;

	if (!strcmp(symbol, "nvmlDeviceGetMemoryInfo") && gb_nvml_bind(&nvml)) {
		hook = nvmlDeviceGetMemoryInfo;
		real = nvml.nvmlDeviceGetMemoryInfo;
	} else if (!strcmp(symbol, "nvmlDeviceGetMemoryInfo_v2") && gb_nvml_bind(&nvml)) {
		hook = nvmlDeviceGetMemoryInfo_v2;
		real = nvml.nvmlDeviceGetMemoryInfo_v2;
	}

	if (!hook)
		return gb_next_dlsym()(handle, symbol);

	/* Last, so that dlerror() is about the program's own look-up. */
	found = gb_real_dlsym()(handle, symbol);
	return found && found == real ? hook : found;
}
