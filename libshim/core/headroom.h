/* How much VRAM to leave to the desktop, to other programs and to CUDA's own growth. */
#ifndef GB_HEADROOM_H
#define GB_HEADROOM_H

#include "core/device.h"

size_t gb_headroom(const struct gb_card *card);

#endif
