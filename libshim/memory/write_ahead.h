/*
 * While a pause is waited for, the program's kernels still run, and the link to RAM is mostly idle.
 * So what is going to leave VRAM is given twins meanwhile. One that a kernel changes after its
 * copy no longer equals that twin, and is copied again in the pause.
 */
#ifndef GB_WRITE_AHEAD_H
#define GB_WRITE_AHEAD_H

#include "memory/pause.h"

/* As gb_pause(), for a plan that is expected to keep the ranking in VRAM only up to @cut. */
CUresult gb_pause_to_evict(struct gb_device *dev, enum gb_patience patience, size_t cut);

#endif
