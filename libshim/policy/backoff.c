/*
 * Giving is at once. Growing is as on a shared wire: wait for a random time in which nobody else
 * has taken memory, and wait twice as long after a collision. So processes that know nothing of
 * each other come to rest, and a program that comes and goes is not fought with.
 */
#include "policy/backoff.h"

#include <stdlib.h>

#define SHORTEST_CALM GB_LOOKS_A_SECOND
#define MOST_DOUBLINGS 6
/* Having to give this soon after growing is a collision. */
#define WARY_LOOKS (60 * GB_LOOKS_A_SECOND)
/* Attempts to give that are in vain each stall the program, so they come 1, 2, 4, 8, 16 s apart. */
#define MOST_FAILURES 5

static void restart_calm(struct gb_backoff *backoff, size_t budget)
{
	unsigned int least = SHORTEST_CALM << backoff->doublings;

	backoff->calm = least + (unsigned int)rand_r(&backoff->seed) % least;
	backoff->highest = budget;
}

static enum gb_reaction give(struct gb_backoff *backoff, size_t budget, size_t slack)
{
	if (backoff->wary)
		backoff->doublings = (unsigned int)min_size(backoff->doublings + 1, MOST_DOUBLINGS);
	backoff->wary = 0;
	restart_calm(backoff, budget);
	return backoff->rest && budget + slack > backoff->planned ? GB_STAY : GB_GIVE;
}

enum gb_reaction gb_backoff_look(struct gb_backoff *backoff, size_t held, size_t budget,
				 size_t slack)
{
	backoff->rest -= backoff->rest > 0;
	if (backoff->wary && !--backoff->wary)
		backoff->doublings = 0;
	if (held > budget)
		return give(backoff, budget, slack);

	/* Not by what is held: a plan may have no use for all of its budget. */
	if (!backoff->known || budget < backoff->planned + slack ||
	    budget + slack / 2 < backoff->highest) {
		restart_calm(backoff, budget);
		return GB_STAY;
	}
	backoff->highest = max_size(backoff->highest, budget);
	if (!backoff->calm)
		return GB_GROW;
	backoff->calm--;
	return GB_STAY;
}

void gb_backoff_rebalanced(struct gb_backoff *backoff, size_t held, size_t budget)
{
	if (backoff->known && !backoff->calm && budget > backoff->planned)
		backoff->wary = WARY_LOOKS;
	backoff->known = true;
	backoff->failures =
		held > budget ? (unsigned int)min_size(backoff->failures + 1, MOST_FAILURES) : 0;
	backoff->planned = budget;
	backoff->rest = backoff->failures ? GB_LOOKS_A_SECOND << (backoff->failures - 1) : 0;
	restart_calm(backoff, budget);
}
