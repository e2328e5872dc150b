/* Decides what lives in VRAM. Pure: no driver and no state. */
#ifndef GB_PLACE_H
#define GB_PLACE_H

#include "policy/heat.h"
#include "policy/ranking.h"

/* The positions in a ranking between which a heat lies. */
struct gb_span {
	size_t start, end;
};

struct gb_span gb_span_of(const struct gb_ranking *ranking, enum gb_heat heat);

struct gb_limits {
	size_t vram;	       /* for the pieces, the staging buffers and the expert cache */
	size_t overdraft;      /* further VRAM, to be used only if RAM is full */
	size_t ram;	       /* with whatever else there is outside VRAM */
	size_t dense_buffers;  /* VRAM that staging wants if dense weights spill */
	size_t expert_buffers; /* VRAM that staging and the smallest cache want if experts spill */
	bool cache;	       /* whether an expert cache would be used */
};

struct gb_cut {
	bool fits;
	size_t resident; /* the position before which pieces go to VRAM; the rest spill */
	size_t spare;	 /* VRAM left for staging and the cache */
};

struct gb_cut gb_cut_ranking(const struct gb_ranking *ranking, const struct gb_limits *limits);

#endif
