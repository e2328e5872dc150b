/* Chooses what goes to disk of a buffer of weights that is too large for memory. Pure. */
#ifndef GB_OVERFLOW_H
#define GB_OVERFLOW_H

#include "policy/layout.h"

struct gb_overflow_limits {
	size_t granule;
	size_t memory; /* VRAM and RAM that the weights, and the cache of the disk, may take */
	size_t ram;    /* the RAM that is free */
	size_t disk;
	size_t largest_matrix, largest_experts; /* that the fast path can stage */
	bool needs_origin; /* there is nowhere to write, so only what is in a file can go */
};

struct gb_overflow {
	size_t bytes; /* on disk */
	size_t floor; /* the most of them that one launch reads, and so the smallest cache */
};

bool gb_may_go_to_disk(const struct gb_tensor *tensor, const struct gb_overflow_limits *limits);

/* Gives GB_HEAT_DISK to some of the @count granules, whose @ranks are those of heat.h. */
struct gb_overflow gb_overflow(const struct gb_layout *layout,
			       const struct gb_overflow_limits *limits, uint64_t *ranks,
			       size_t count);

#endif
