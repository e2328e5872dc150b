/*
 * Moves extents between VRAM and RAM, several at a time and in both directions at once, into the
 * memory that those before them have vacated. All of it happens in one pause, in their context.
 */
#ifndef GB_EXCHANGE_H
#define GB_EXCHANGE_H

#include "memory/region.h"

/* So many are on their way at most. Half of that keeps one direction of the link busy. */
#define GB_CROSSINGS 6
#define GB_WINDOWS 64

struct gb_crossing {
	struct gb_extent *extent;
	struct gb_backing fresh;
	CUdeviceptr window; /* where the VRAM that it comes from or goes to is mapped meanwhile */
	CUevent copied;
	bool recorded; /* that event */
};

/* The second address of VRAM whose move has ended. */
struct gb_window {
	size_t size; /* 0 unless it is still mapped */
	bool spare;  /* so it may be about to be released */
};

struct gb_exchange {
	struct gb_device *dev;
	CUstream streams[3]; /* to RAM, to VRAM, and for digests */
	CUdeviceptr base;    /* of the windows */
	struct gb_window windows[GB_WINDOWS];
	struct gb_arena sums;
	size_t started, finished;
	size_t leaving; /* of those between */
	struct gb_crossing crossings[GB_CROSSINGS];
};

/* Whether it can take part in an exchange in the current context. */
bool gb_extent_is_exchangeable(const struct gb_extent *extent);

/* False, with nothing to end, if the driver refuses. */
bool gb_exchange_begin(struct gb_exchange *exchange, struct gb_device *dev);

/* Starts to move it to the other place. False if the exchange, or that place, has no room yet. */
bool gb_exchange_start(struct gb_exchange *exchange, struct gb_extent *extent);

/* Completes the oldest move. False if there was none, or if it has failed. */
bool gb_exchange_finish_one(struct gb_exchange *exchange);

/* Completes the rest. */
void gb_exchange_end(struct gb_exchange *exchange);

#endif
