/*
 * Moves extents between VRAM and RAM in waves, in both directions at once, and into the memory that
 * the wave before has vacated. All of it happens in one pause, in the extents' context.
 */
#ifndef GB_EXCHANGE_H
#define GB_EXCHANGE_H

#include "memory/region.h"

#define GB_WAVE_MOVES 32

struct gb_crossing {
	struct gb_extent *extent;
	struct gb_backing fresh;
	CUdeviceptr window; /* where the VRAM that it comes from or goes to is mapped meanwhile */
};

struct gb_exchange {
	struct gb_device *dev;
	CUstream streams[2]; /* for each direction, the one to RAM first */
	size_t bytes[2];     /* of this wave */
	CUdeviceptr windows;
	size_t wave; /* the most bytes in each direction */
	size_t count;
	struct gb_crossing crossings[GB_WAVE_MOVES];
};

/* False, with nothing to end, if the driver refuses. */
bool gb_exchange_begin(struct gb_exchange *exchange, struct gb_device *dev);

/* Whether an extent can ever be part of a wave. */
bool gb_exchange_suits(const struct gb_exchange *exchange, const struct gb_extent *extent);

/* Starts to move it to the other place. False if the wave, or that place, has no room for it. */
bool gb_exchange_add(struct gb_exchange *exchange, struct gb_extent *extent);

/* Completes the wave. False if it was empty, or if any of it has failed to move. */
bool gb_exchange_flush(struct gb_exchange *exchange);

void gb_exchange_end(struct gb_exchange *exchange);

#endif
