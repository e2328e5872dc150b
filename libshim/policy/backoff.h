/*
 * When to give VRAM to another program, and when to take it back. Pure: no driver and no clock.
 * Time is counted in looks at the card, which come GB_LOOKS_A_SECOND.
 */
#ifndef GB_BACKOFF_H
#define GB_BACKOFF_H

#include "base/util.h"

#define GB_LOOKS_A_SECOND 10

enum gb_reaction {
	GB_STAY,
	GB_GIVE,
	GB_GROW,
};

/* Starts as zeros, but for a @seed that no other process has. */
struct gb_backoff {
	unsigned int seed;
	bool known;	/* there has been a rebalance */
	size_t planned; /* its budget */
	size_t highest; /* since the calm began */

	unsigned int failures;	/* rebalances in a row that ended above their budget */
	unsigned int doublings; /* doublings of the calm that growth waits for */
	unsigned int calm;	/* these three count down */
	unsigned int rest, wary;
};

/* @slack is the part of a budget that a rebalance leaves empty. Smaller changes are noise. */
enum gb_reaction gb_backoff_look(struct gb_backoff *backoff, size_t held, size_t budget,
				 size_t slack);

/* After each rebalance, whoever asked for it. */
void gb_backoff_rebalanced(struct gb_backoff *backoff, size_t held, size_t budget);

#endif
