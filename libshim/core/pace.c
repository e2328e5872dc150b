/*
 * Giving is at once. Growing is as on a shared wire: wait for a random time in which nobody else
 * has taken memory, and wait twice as long after a collision. So processes that know nothing of
 * each other come to rest, and a program that comes and goes is not fought with.
 */
#include "core/pace.h"

#include <stdlib.h>

#define SHORTEST_CALM GB_LOOKS_A_SECOND
#define MOST_BACKOFF 6
/* Having to give this soon after growing is a collision. */
#define PROBATION (60 * GB_LOOKS_A_SECOND)
/* Attempts to give that are in vain each stall the program, so they come 1, 2, 4, 8, 16 s apart. */
#define MOST_FAILURES 5

static void restart_calm(struct gb_pace *pace, size_t budget)
{
	unsigned int least = SHORTEST_CALM << pace->backoff;

	pace->calm = least + (unsigned int)rand_r(&pace->seed) % least;
	pace->highest = budget;
}

static enum gb_step give(struct gb_pace *pace, size_t budget, size_t slack)
{
	if (pace->probation)
		pace->backoff = (unsigned int)min_size(pace->backoff + 1, MOST_BACKOFF);
	pace->probation = 0;
	restart_calm(pace, budget);
	return pace->rest && budget + slack > pace->settled ? GB_STAY : GB_GIVE;
}

enum gb_step gb_pace_look(struct gb_pace *pace, size_t held, size_t budget, size_t slack)
{
	pace->rest -= pace->rest > 0;
	if (pace->probation && !--pace->probation)
		pace->backoff = 0;
	if (held > budget)
		return give(pace, budget, slack);

	/* Not by what is held: a plan may have no use for all of its budget. */
	if (!pace->known || budget < pace->settled + slack || budget + slack / 2 < pace->highest) {
		restart_calm(pace, budget);
		return GB_STAY;
	}
	pace->highest = max_size(pace->highest, budget);
	if (!pace->calm)
		return GB_GROW;
	pace->calm--;
	return GB_STAY;
}

void gb_pace_settled(struct gb_pace *pace, size_t held, size_t budget)
{
	if (pace->known && !pace->calm && budget > pace->settled)
		pace->probation = PROBATION;
	pace->known = true;
	pace->failures =
		held > budget ? (unsigned int)min_size(pace->failures + 1, MOST_FAILURES) : 0;
	pace->settled = budget;
	pace->rest = pace->failures ? GB_LOOKS_A_SECOND << (pace->failures - 1) : 0;
	restart_calm(pace, budget);
}
