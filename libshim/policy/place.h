/* Decides what lives in VRAM. Pure: no driver and no state. */
#ifndef GB_PLACE_H
#define GB_PLACE_H

#include "policy/heat.h"

struct gb_piece {
	size_t size;
	uint64_t rank;
};

struct gb_limits {
	size_t vram;	       /* for the pieces, the staging buffers and the expert cache */
	size_t overdraft;      /* further VRAM, to be used only if RAM is full */
	size_t ram;	       /* with whatever else there is outside VRAM */
	size_t dense_buffers;  /* VRAM that staging wants if dense weights spill */
	size_t expert_buffers; /* VRAM that staging and the smallest cache want if experts spill */
	bool cache;	       /* whether an expert cache would be used */
};

struct gb_plan {
	bool fits;
	size_t resident; /* that many of the hottest pieces go to VRAM, and the rest to RAM */
	size_t spare;	 /* VRAM left for staging and the cache */
};

/* @pieces are sorted by rank, hottest first. */
struct gb_plan gb_place(const struct gb_piece *pieces, size_t count,
			const struct gb_limits *limits);

#endif
