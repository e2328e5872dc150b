/* How much VRAM to leave to the desktop, to other programs and to CUDA's own growth. */
#ifndef GB_HEADROOM_H
#define GB_HEADROOM_H

#include "base/driver.h"

size_t gb_headroom(CUdevice dev, size_t total);

#endif
