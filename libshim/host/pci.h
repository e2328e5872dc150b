/* What sysfs says about a GPU. @root is put before every path: "" except in tests. */
#ifndef GB_PCI_H
#define GB_PCI_H

#include <limits.h>

#include "base/util.h"

bool gb_pci_drives_display(const char *root, const char *bus_id);

/*
 * Whether there is an NVIDIA GPU on the bus. @module is "nvidia" if that drives any, or else what
 * drives one of them, or empty.
 */
bool gb_pci_find_nvidia(const char *root, char module[NAME_MAX + 1]);

/* Zeros if sysfs does not say. */
struct gb_pci_link {
	unsigned int generation, width;
};

/* @which is "current", "max", or for the slot "../max". */
struct gb_pci_link gb_pci_link(const char *root, const char *bus_id, const char *which);

/* In bytes a second; 0 for a link of zeros. */
size_t gb_pci_capacity(struct gb_pci_link link);

/* A copy that is no faster than this has probably met the link in a power-saving state. */
size_t gb_pci_idle_speed(const char *root, const char *bus_id);

/* The window through which the bus sees VRAM, or 0. */
size_t gb_pci_bar1(const char *root, const char *bus_id);

bool gb_pci_iommu_translates(const char *root, const char *bus_id);

/*
 * Writes what keeps other GPUs from reaching this one's @vram bytes over PCIe. False if sysfs
 * shows no cause.
 */
bool gb_pci_peer_obstacle(const char *root, const char *bus_id, size_t vram, char *text,
			  size_t size);

struct gb_peer_problem {
	char text[256];
};

/* Why this GPU cannot lend: the driver refuses, or has @claimed access and failed a test. */
struct gb_peer_problem gb_pci_peer_problem(const char *root, const char *bus_id, size_t vram,
					   bool claimed);

#endif
