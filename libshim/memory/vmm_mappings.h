/*
 * The program's own mappings that it takes for VRAM, and that are or may be in RAM. The driver
 * calls those host memory. These functions have a lock of their own, and work inside the gate.
 */
#ifndef GB_VMM_MAPPINGS_H
#define GB_VMM_MAPPINGS_H

#include "base/rangemap.h"
#include "cuda/abi.h"

struct gb_vmm_mapping {
	struct gb_range range;
	CUdevice dev;
};

/* The caller owns it. False if memory ran out. */
bool gb_vmm_mapping_add(struct gb_vmm_mapping *mapping);
void gb_vmm_mapping_remove(struct gb_vmm_mapping *mapping);

/* Copies out one that overlaps @range, if there is any. */
bool gb_vmm_mapping_find(struct gb_range range, struct gb_vmm_mapping *out);

#endif
