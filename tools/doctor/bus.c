/* The checks of a card's place on the PCI bus. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../machine.h"
#include "base/size.h"
#include "findings.h"

/* Results of cuInit. */
#define STUB_LIBRARY 34
#define DRIVER_MISMATCH 803
#define NO_FORWARD_COMPATIBILITY 804

void gb_explain_no_gpu(int err)
{
	struct gb_finding finding = gb_check("driver", GB_NO_GPU);
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	char module[NAME_MAX + 1];
	bool card = gb_pci_find_nvidia(gb_root(), module);

	if (err == DRIVER_MISMATCH || err == NO_FORWARD_COMPATIBILITY)
		gb_find(&finding, GB_FAILURE, "Reboot, to finish the driver's upgrade.",
			"libcuda.so.1 and the loaded kernel module are of different versions");
	else if (err == STUB_LIBRARY)
		gb_find(&finding, GB_FAILURE, "Take the toolkit's stubs out of LD_LIBRARY_PATH.",
			"libcuda.so.1 is a stub");
	else if (card && err == CUDA_ERROR_NO_DEVICE && visible)
		gb_find(&finding, GB_FAILURE, "Unset that variable.",
			"there is no NVIDIA GPU with CUDA_VISIBLE_DEVICES=\"%.60s\"", visible);
	else if (!card && (err == CUDA_ERROR_NO_DEVICE || err == GB_NO_DRIVER))
		gb_find(&finding, GB_FAILURE,
			"GreenBoost needs one. Without it, make demo runs on a simulator.",
			"there is no NVIDIA GPU in this machine");
	else if (card && strcmp(module, "nvidia") != 0)
		gb_find(&finding, GB_FAILURE,
			"Install NVIDIA's driver, 550 or later, and reboot. If it is installed, "
			"sudo modprobe nvidia says why it does not load.",
			"the NVIDIA GPU is driven by %s, not by NVIDIA's module",
			module[0] ? module : "nothing");
	else if (err == GB_NO_DRIVER)
		gb_find(&finding, GB_FAILURE,
			"Install the driver's CUDA library (Debian: libcuda1). Give a container "
			"--gpus all.",
			"there is an NVIDIA GPU, but libcuda.so.1 cannot be loaded");
	else
		gb_find(&finding, GB_FAILURE,
			"Check that this user can open /dev/nvidia*. After a suspend, run sudo rmmod "
			"nvidia_uvm && sudo modprobe nvidia_uvm. Or reboot.",
			"CUDA cannot start (error %d)", err);
}

size_t gb_check_slot(int gpu, const char *bus_id, struct gb_pci_link now)
{
	struct gb_pci_link card = gb_pci_link(gb_root(), bus_id, "max");
	struct gb_pci_link slot = gb_pci_link(gb_root(), bus_id, "../max");
	struct gb_finding finding = gb_check("pcie", gpu);
	enum gb_verdict verdict = GB_WARNING;
	const char *fix = NULL;

	if (!gb_pci_capacity(now) || !gb_pci_capacity(card)) {
		gb_find(&finding, GB_NOTE, NULL, "sysfs does not describe its link");
		return 0;
	}
	if (now.width < card.width) {
		fix = "Use the slot nearest the processor, with no riser, and see whether an M.2 "
		      "drive shares its lanes. Some cards and most laptops wire only eight.";
	} else if (now.generation >= card.generation) {
		verdict = GB_OK;
	} else if (slot.generation && now.generation >= slot.generation) {
		verdict = GB_NOTE;
		fix = "That is the slot's limit. Another slot, or a setting of the firmware, may "
		      "allow more.";
	} else {
		fix = "Set the slot's speed in the firmware, turn power saving off, and remove any "
		      "riser.";
	}
	gb_figure(&finding, "generation", now.generation);
	gb_figure(&finding, "width", now.width);
	gb_figure(&finding, "max_generation", card.generation);
	gb_figure(&finding, "max_width", card.width);
	gb_find(&finding, verdict, fix, "PCIe %u x%u under load, and the card can do PCIe %u x%u",
		now.generation, now.width, card.generation, card.width);
	return gb_pci_capacity(now);
}

void gb_check_windows(int gpu, const char *bus_id, size_t vram)
{
	struct gb_finding bar1 = gb_check("bar1", gpu), iommu = gb_check("iommu", gpu);
	size_t size = gb_pci_bar1(gb_root(), bus_id);

	if (size)
		gb_figure(&bar1, "bytes", size);
	if (!size)
		gb_find(&bar1, GB_NOTE, NULL, "sysfs does not give its size");
	else if (size >= vram)
		gb_find(&bar1, GB_OK, NULL, "%s, which covers the VRAM", GB_SIZE(size));
	else
		gb_find(&bar1, GB_NOTE, "Only for --peer: turn on Resizable BAR in the firmware.",
			"%s, which is less than the VRAM", GB_SIZE(size));

	if (gb_pci_iommu_translates(gb_root(), bus_id))
		gb_find(&iommu, GB_NOTE, "Only for --peer: boot with iommu=pt.",
			"its addresses are translated");
	else
		gb_find(&iommu, GB_OK, NULL, "no translation is visible");
}
