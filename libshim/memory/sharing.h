/*
 * Readies a region for another process, which would not follow its moves. Its extents get memory
 * that the driver can export, in VRAM as far as there is room, and stay there until it is released.
 */
#ifndef GB_SHARING_H
#define GB_SHARING_H

#include "memory/region.h"

/* In a pause, for one that is held. */
CUresult gb_region_make_exportable(struct gb_region *region);

#endif
