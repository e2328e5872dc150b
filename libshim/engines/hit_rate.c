#include "engines/hit_rate.h"

#include <unistd.h>

#include "base/stats.h"
#include "budget/accounts.h"
#include "cost/history.h"

/* Over fewer, the misses that fill the cache would count for too much. */
#define LEAST_TOKENS 1024
/* A cache that holds nearly all or nothing says little about the routing. */
#define LEAST_SHARE 0.02
#define MOST_SHARE 0.9

/* Without the layout. They are set before the owner, which a forked child is not. */
static struct gb_needs needs;
static struct gb_split placed;
static _Atomic pid_t owner;

/* With several tokens in a step, one miss can serve several look-ups. */
void gb_hit_rate_watch(const struct gb_premises *given, const struct gb_split *split)
{
	if (!split->cache || given->work.sequences > 1 || given->work.drafted)
		return;
	needs = given->needs;
	needs.weights.layout = NULL;
	placed = *split;
	owner = getpid();
}

/* This makes no driver call, because the driver may be gone by now. */
__attribute__((destructor)) static void remember(void)
{
	struct gb_gpu_counters counted;
	double cached;

	if (owner != getpid())
		return;
	counted = gb_stats_gpu();
	placed.cache = gb_accounts.cache.peak;
	placed.lent = 0;
	cached = gb_share_cached(&placed);
	if (counted.lookups > LEAST_TOKENS * needs.layers * needs.experts_used &&
	    cached > LEAST_SHARE && cached < MOST_SHARE)
		gb_history_note_locality(
			&needs,
			gb_locality(cached, 1 - (double)counted.misses / (double)counted.lookups));
}
