#include "budget/headroom.h"

#include "base/options.h"
#include "host/pci.h"

bool gb_card_describe(struct gb_card *card, CUdevice ordinal)
{
	*card = (struct gb_card){ 0 };
	if (gb_cu.cuDeviceTotalMem_v2(&card->total, ordinal))
		return false;
	/* An X server turns the kernel watchdog on. */
	card->display = gb_device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 0);
	gb_cu.cuDeviceGetPCIBusId(card->bus_id, sizeof(card->bus_id), ordinal);
	return true;
}

size_t gb_headroom(const struct gb_card *card, size_t headroom, size_t vram)
{
	if (headroom != GB_UNSET)
		return headroom;
	/* The user has chosen a figure. Keep only what CUDA needs to load more kernels. */
	if (vram != GB_UNSET)
		return min_size(128 * MiB, card->total / 32);
	/* An X server tells the driver. A Wayland compositor shows only in sysfs. */
	if (card->display || gb_pci_drives_display("", card->bus_id))
		return min_size(GiB, card->total / 6);
	return min_size(512 * MiB, card->total / 12);
}
