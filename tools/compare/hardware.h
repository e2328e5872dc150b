/* The machine, as a report should name it. What cannot be found is empty, or 0. */
#ifndef GB_COMPARE_HARDWARE_H
#define GB_COMPARE_HARDWARE_H

#include "host/pci.h"

struct gb_hardware {
	char gpu[96], driver[32], processor[96], kernel[72];
	size_t vram, ram, threads;
	struct gb_pci_link link; /* the most that the card and its slot can do */
};

struct gb_hardware gb_hardware(void);

#endif
