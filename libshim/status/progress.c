#include "status/progress.h"

#include "base/clock.h"
#include "host/record.h"
#include "policy/backoff.h"

/* In milliseconds. No load stands still for so long while another model is being served. */
#define LONGEST_LULL 2000

/* Those of the latest load. Parts that are complete stay, so that the bar does not go back. */
static struct gb_load_part *tallies;
static atomic_bool wanted;
static _Atomic uint64_t launched;

/* An engine need not upload every tensor that it has allocated. */
static bool is_given_up(const struct gb_load_part *tally)
{
	uint64_t stirred = tally->stirred;

	return launched >= stirred && gb_now() - stirred > LONGEST_LULL;
}

/* A part that waits for its turn does not stir, so all count for as long as any goes on. */
struct gb_progress gb_progress_now(void)
{
	struct gb_progress sum = { 0 };
	bool goes_on = false;

	for (const struct gb_load_part *tally = tallies; tally; tally = tally->next) {
		size_t done = min_size(tally->done, tally->total);

		sum.done += done;
		sum.total += tally->total;
		goes_on |= done < tally->total && !is_given_up(tally);
	}
	wanted = sum.done < sum.total;
	return goes_on ? sum : (struct gb_progress){ 0 };
}

void gb_progress_expect(struct gb_load_part *tally, size_t bytes)
{
	if (!bytes)
		return;
	tally->next = gb_progress_now().total ? tallies : NULL;
	tally->total = bytes;
	tally->stirred = gb_now();
	tallies = tally;
	wanted = true;
}

void gb_progress_forget(struct gb_load_part *tally)
{
	struct gb_load_part **link = &tallies;

	while (*link && *link != tally)
		link = &(*link)->next;
	if (*link)
		*link = tally->next;
}

bool gb_progress_is_due(void)
{
	static uint64_t last;
	uint64_t now = gb_now();

	if (now - last < GB_SECOND / GB_LOOKS_A_SECOND)
		return false;
	last = now;
	return true;
}

bool gb_progress_is_wanted(void)
{
	return wanted;
}

void gb_progress_advance(struct gb_load_part *tally, size_t bytes)
{
	tally->stirred = gb_now();
	tally->done += bytes;
}

void gb_progress_launched(void)
{
	launched = gb_now();
}
