/*
 * The program's own mappings that it takes for VRAM, and that are or may be in RAM. The driver
 * calls those host memory. These functions have a lock of their own, and work inside the gate.
 */
#ifndef GB_STAND_IN_H
#define GB_STAND_IN_H

#include "base/cuda_abi.h"
#include "base/rangemap.h"

struct gb_stand_in {
	struct gb_range range;
	CUdevice dev;
};

/* The caller owns it. False if memory ran out. */
bool gb_stand_in_add(struct gb_stand_in *stand_in);
void gb_stand_in_remove(struct gb_stand_in *stand_in);

/* Copies out one that overlaps @range, if there is any. */
bool gb_stand_in_find(struct gb_range range, struct gb_stand_in *out);

#endif
