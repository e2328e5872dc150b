/* How much VRAM to leave to the desktop, to other programs and to CUDA's own growth. */
#ifndef GB_HEADROOM_H
#define GB_HEADROOM_H

#include "cuda/driver.h"

/* A GPU as CUDA or NVML describes it. */
struct gb_card {
	char bus_id[32];
	size_t total, avail;
	bool display; /* as far as the driver knows */
};

/* All but @avail, which needs a context. False if there is no such GPU. */
bool gb_card_describe(struct gb_card *card, CUdevice ordinal);

/* @headroom and @vram are those options, or GB_UNSET. */
size_t gb_headroom(const struct gb_card *card, size_t headroom, size_t vram);

#endif
