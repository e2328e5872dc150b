/* How fast this machine is: measured, and remembered for a while in the user's cache directory. */
#ifndef GB_SPEEDS_H
#define GB_SPEEDS_H

#include "budget/headroom.h"

/* That of a GeForce RTX 3060, for a GPU that does not say. */
#define GB_USUAL_VRAM_SPEED ((size_t)360e9)

/* In bytes a second; 0 is unknown. */
struct gb_speeds {
	size_t link;  /* of copies from pinned RAM to VRAM */
	size_t fetch; /* of a kernel that reads a large range of it; no more than @link */
	size_t ram;   /* of all processors reading at once */
	size_t vram;  /* nominal */
	size_t disk;  /* of the model's; the functions below leave it alone */

	size_t cycles; /* a second, of all the GPU's multiprocessors together */
};

/*
 * Fills in those that are unknown, for the GPU of the current context. What is not remembered, or
 * with @afresh all of it, is measured: that takes a moment, and some RAM and VRAM, and charges
 * nothing. False if one is still unknown.
 */
bool gb_speeds_find(struct gb_speeds *speeds, bool afresh);

/* Only what is remembered. */
struct gb_speeds gb_speeds_recall(const struct gb_card *card);

#endif
