#include "core/headroom.h"

#include "base/pci.h"
#include "base/shim.h"

size_t gb_headroom(const struct gb_card *card)
{
	if (gb_options.headroom != GB_UNSET)
		return gb_options.headroom;
	/* The user has chosen a figure. Keep only what CUDA needs to load more kernels. */
	if (gb_options.vram != GB_UNSET)
		return min_size(128 * MiB, card->total / 32);
	/* An X server tells the driver. A Wayland compositor shows only in sysfs. */
	if (card->display || gb_pci_drives_display("", card->bus_id))
		return min_size(GiB, card->total / 6);
	return min_size(512 * MiB, card->total / 12);
}
