/*
 * The buffers for experts serve prompts, and take a twentieth of a small card. While a model only
 * decodes, they are released and the expert cache has their VRAM. They go in a pause, and only if
 * no graph can name them. A launch that misses them runs in place, and asks for them back.
 */
#ifndef GB_LENDING_H
#define GB_LENDING_H

#include <stdatomic.h>

#include "accel/lane.h"

struct gb_accel;

/* Under the fast path's lock, but for @graphs. That outlasts the models, as a graph can. */
struct gb_lending {
	bool settled;	     /* a step has run, so the program's hottest allocations have come */
	bool lent;	     /* the buffers have been released */
	unsigned int calm;   /* steps of decoding since they were last needed */
	unsigned long epoch; /* of the last capture that used them, plus one */
	atomic_uint graphs;  /* that may use them */
};

/* In a pause: whether the buffers may be released, or stay so. */
bool gb_may_lend(const struct gb_lending *lending);

/* A launch has used the buffers in @turn or, if that is NULL, would have. */
void gb_buffers_needed(struct gb_accel *accel, const struct gb_turn *turn);

#endif
