/* What sysfs says about a GPU. @root is put before every path: "" except in tests. */
#ifndef GB_PCI_H
#define GB_PCI_H

#include "base/util.h"

bool gb_pci_drives_display(const char *root, const char *bus_id);

/*
 * Writes what keeps other GPUs from reaching this one's @vram bytes over PCIe. False if sysfs
 * shows no cause.
 */
bool gb_pci_peer_obstacle(const char *root, const char *bus_id, size_t vram, char *text,
			  size_t size);

#endif
