#include "accel/experts/guess.h"

/* An expert is worth a guess if it scores among this many times as many as the tokens use. */
#define DEPTH 2
/* More would mostly delay the program: there are only a few spare slots. */
#define SCORED_TOKENS 8
/* An expert that is expected to get this many columns gets none about one time in twenty. */
#define SURE_COLUMNS 3
/* The link can fetch one expert's matrix, or so, while the GPU computes this many columns. */
#define COLUMNS_A_GUESS 160

/* A wrong guess would take the disk from a miss. */
static bool takes_guesses(const struct gb_group *group)
{
	return group && group->spilled && !group->paged && group->bank->spares &&
	       !group->router->spilled;
}

/*
 * A layer changes its input little, so the next router, given this one's input, mostly chooses as
 * it will with its own. In the program's stream, where that input is known to be there.
 */
void gb_guess_routing(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group,
		      const struct gb_floats *input)
{
	struct gb_score score = { .forecast = helpers->forecast, .tokens = 1 };
	const struct gb_group *next = takes_guesses(group->next) ? group->next : NULL;
	CUresult err;

	if (!next && !takes_guesses(group))
		return;
	if (next) {
		score.router = (const float *)next->router->addr;
		score.input = (const float *)input->range.start;
		score.width = (u32)(next->router->tensor->stride / sizeof(float));
		if (input->stride == score.width)
			score.tokens = (u32)clamp_size(input->columns, 1, SCORED_TOKENS);
	}
	err = gb_launch_own(helpers->kernels[GB_SCORE], next ? next->bank->experts : 1, GB_THREADS,
			    stream, &score);
	group->routed = err ? 0 : score.tokens;
}

void gb_guess_halt(const struct gb_helpers *helpers, CUstream stream)
{
	struct gb_score score = { .forecast = helpers->forecast };

	gb_launch_own(helpers->kernels[GB_SCORE], 1, GB_THREADS, stream, &score);
}

void gb_guess_ahead(const struct gb_helpers *helpers, const struct gb_turn *turn,
		    const struct gb_group *group, unsigned int ids)
{
	const struct gb_group *next = group->next;
	struct gb_choose choose;
	struct gb_fetch fetch;

	if (!takes_guesses(next) || gb_side_stream_fork(turn->guesses, turn->stream))
		return;
	choose = (struct gb_choose){ next->bank->table, helpers->forecast, next->first,
				     next->bank->experts, DEPTH * ids };
	fetch = gb_group_fetch(next, helpers);
	if (!gb_helper_launch(helpers, GB_CHOOSE, turn->guesses->side, &choose))
		gb_helper_launch(helpers, GB_SPECULATE, turn->guesses->side, &fetch);
}

size_t gb_guess_quota(size_t columns)
{
	return columns / COLUMNS_A_GUESS + 1;
}

/* From the last large batch of the group that the GPU has run, which may be this one. */
struct gb_expert_set gb_guess_batch(const struct gb_weight *weight, size_t columns)
{
	const struct gb_group *group = weight->paged ? NULL : weight->group;
	size_t experts = group && group->columns ? group->bank->experts : 0;
	size_t quota = gb_guess_quota(columns), least = UINT8_MAX;
	unsigned short with[UINT8_MAX + 1] = { 0 };
	struct gb_expert_set set = { 0 };
	u8 demand[GB_MAX_EXPERTS];

	for (size_t e = 0; e < experts; e++) {
		const volatile struct gb_news *news = &group->bank->news[group->first + e];
		u8 last = news->columns;

		demand[e] =
			!news->cached && last * columns >= SURE_COLUMNS * group->columns ? last : 0;
		with[demand[e]]++;
	}
	/* All with more than @least columns are taken. Those with just so many get the rest. */
	for (; least > 1 && with[least] < quota; least--)
		quota -= with[least];
	for (size_t e = 0; e < experts; e++) {
		if (demand[e] < least || (demand[e] == least && !quota))
			continue;
		quota -= demand[e] == least;
		set.bits[e / 32] |= 1U << e % 32;
	}
	return set;
}

struct gb_expert_set gb_batch_misses(const struct gb_group *group)
{
	struct gb_expert_set set = { 0 };

	for (unsigned int e = 0; e < group->bank->experts; e++) {
		const volatile struct gb_news *news = &group->bank->news[group->first + e];

		if (news->columns && !news->cached)
			set.bits[e / 32] |= 1U << e % 32;
	}
	return set;
}
