#include "accel/experts/guess.h"

/* Of the next layer, so many times as many experts as the tokens use are worth a guess. */
#define NEXT_DEPTH 2
/* A batch of more tokens keeps the link busy with its misses. */
#define SCORED_TOKENS 8
/* Of a larger one, so many tell well enough which experts it will use. */
#define FORESEEN_TOKENS 512
/* At first, the link is taken to fetch one expert's matrix while the GPU computes 160 columns. */
#define USUAL_PACE (1.0F / 160)
/* A link that idles loses all of that time, and a guess too many only if it is wrong. */
#define SPEEDING_UP 1.25F
#define SLOWING_DOWN 0.9F
#define MOST_CHANGE 16

static bool can_be_guessed(const struct gb_group *group)
{
	return group && group->spilled && group->bank->slots && !group->router->spilled;
}

/* For tokens, whose guesses need spare slots. Dense matrices on disk leave it no idle time. */
static bool takes_guesses(const struct gb_group *group)
{
	return can_be_guessed(group) && group->bank->spares && !group->lead->model->paged_matrices;
}

static const struct gb_group *prospect(const struct gb_group *group, int ahead)
{
	group = gb_group_ahead(group, ahead);
	return takes_guesses(group) ? group : NULL;
}

static bool has_prospects(const struct gb_group *group)
{
	return prospect(group, 0) || prospect(group, 1);
}

bool gb_guess_is_due(const struct gb_group *group, const struct gb_floats *input)
{
	size_t row = group->router->tensor->stride;

	if (!group->spilled || (row | input->range.start) % sizeof(gb_words))
		return false;
	if (input->columns > SCORED_TOKENS)
		return can_be_guessed(group->next) && !group->next->paged;
	return takes_guesses(group) || has_prospects(group);
}

/* An engine can be told to keep a bias where the GPU cannot read it. */
static bool can_read_bias(const struct gb_group *group, const struct gb_use *use)
{
	const struct gb_weight *bias = gb_weight_at(group->router->model, use->bias.addr);

	return bias && bias->addr == use->bias.addr && !bias->spilled &&
	       bias->tensor->size == group->bank->experts * sizeof(float);
}

static struct gb_router router_of(const struct gb_group *group, const struct gb_step *step)
{
	const struct gb_use *use = group ? gb_step_use(step, group->router->addr) : NULL;
	struct gb_bias bias = use && can_read_bias(group, use) ? use->bias : (struct gb_bias){ 0 };

	if (!group)
		return (struct gb_router){ 0 };
	return (struct gb_router){ (const float *)group->router->addr, (const float *)bias.addr,
				   group->bank->experts, bias.after_sigmoid };
}

static u32 width_of(const struct gb_group *group)
{
	return (u32)(group->router->tensor->stride / sizeof(gb_words));
}

static size_t quota_of(const struct gb_pace *pace, size_t columns)
{
	return (size_t)((float)columns * pace->guesses) + 1;
}

/*
 * It takes the program's time, which is spare only while the link is the limit. A link that has
 * time for every uncached expert is served as well by the last batch's news.
 */
static bool is_worth_foreseeing(const struct gb_group *next, const struct gb_pace *pace,
				size_t columns)
{
	const struct gb_bank *bank = next->bank;
	size_t uncached = sub_floor(bank->spilled, bank->slots) * bank->experts / bank->spilled;

	return gb_batch_is_learned(next, columns) && quota_of(pace, columns) < uncached;
}

/* The host hears of it with this layer's own news, which it waits for only outside a capture. */
static bool foresee(const struct gb_helpers *helpers, const struct gb_turn *turn,
		    const struct gb_pace *pace, const struct gb_group *group, const float *input,
		    size_t tokens)
{
	const struct gb_group *next = group->next;
	const struct gb_step *step = gb_step_current();
	const struct gb_use *use = gb_step_use(step, next->lead->addr);
	struct gb_foresee how = { helpers->forecast->columns, input, width_of(group),
				  .tokens = (u32)min_size(tokens, FORESEEN_TOKENS) };

	if (turn->capture || !use || use->reading != GB_READ_BY_IDS ||
	    !is_worth_foreseeing(next, pace, tokens * use->ids.per_token))
		return false;
	how.per_token = use->ids.per_token;
	how.router = router_of(next, step);
	return !gb_launch_own(helpers->kernels[GB_FORESEE],
			      (how.tokens + GB_FORESEEN - 1) / GB_FORESEEN, GB_THREADS,
			      turn->stream, &how);
}

/*
 * A layer changes its input little, so the next routers, given this one's input, mostly choose as
 * they will with their own.
 */
void gb_guess_routing(const struct gb_helpers *helpers, const struct gb_turn *turn,
		      const struct gb_pace *pace, struct gb_group *group,
		      const struct gb_floats *input)
{
	bool packed = input->stride * sizeof(float) == group->router->tensor->stride;
	size_t tokens = packed ? max_size(input->columns, 1) : 1;
	struct gb_routed routed = { gb_step_current()->serial,
				    .input = (const float *)input->range.start };

	if (input->columns > SCORED_TOKENS) {
		routed.foreseen = foresee(helpers, turn, pace, group, routed.input, tokens);
	} else if (!gb_side_stream_fork(&turn->aside->upkeep, turn->stream)) {
		turn->aside->routed = turn->number;
		routed.tokens = (unsigned int)tokens;
	}
	group->routed = routed;
}

void gb_guess_halt(const struct gb_helpers *helpers, CUstream stream)
{
	struct gb_speculate speculate = { .forecast = helpers->forecast };

	gb_helper_launch(helpers, GB_HALT, stream, &speculate);
}

bool gb_guess_score(const struct gb_helpers *helpers, CUstream stream, const struct gb_group *group,
		    const struct gb_routed *routed)
{
	struct gb_score score = { helpers->forecast, routed->input, width_of(group),
				  .tokens = routed->tokens };

	for (int ahead = 0; ahead < GB_AHEAD; ahead++)
		score.ahead[ahead] = router_of(prospect(group, ahead), gb_step_current());
	return has_prospects(group) &&
	       !gb_launch_own(helpers->kernels[GB_SCORE],
			      score.ahead[0].experts + score.ahead[1].experts, GB_THREADS, stream,
			      &score);
}

static struct gb_prospect as_prospect(const struct gb_group *group, unsigned int depth)
{
	if (!group)
		return (struct gb_prospect){ 0 };
	return (struct gb_prospect){ group->bank->table.head,
				     group->bank->table.slot_of + group->first, group->first,
				     group->bank->experts, depth };
}

bool gb_guess_choose(const struct gb_helpers *helpers, CUstream stream,
		     const struct gb_group *group, unsigned int ids)
{
	struct gb_choose choose = { helpers->forecast,
				    as_prospect(group, 0),
				    { as_prospect(prospect(group, 0), NEXT_DEPTH * ids),
				      as_prospect(prospect(group, 1), ids) } };

	return !gb_helper_launch(helpers, GB_CHOOSE, stream, &choose);
}

void gb_guess_fetch(const struct gb_helpers *helpers, CUstream stream, const struct gb_group *group)
{
	struct gb_speculate speculate = { helpers->forecast, .owner = (u64)group };

	for (int ahead = 0; ahead < GB_AHEAD; ahead++)
		if (prospect(group, ahead))
			speculate.ahead[ahead] = gb_group_filling(prospect(group, ahead));
	gb_helper_launch(helpers, GB_SPECULATE, stream, &speculate);
}

/* A small batch goes through the cache, and a very large one uses nearly every expert. */
bool gb_batch_is_learned(const struct gb_group *group, size_t columns)
{
	return columns > GB_SMALL_BATCH && !group->paged &&
	       (float)columns * USUAL_PACE + 1 < (float)group->bank->experts;
}

void gb_pace_start(struct gb_pace *pace)
{
	pace->guesses = USUAL_PACE;
}

void gb_pace_adjust(struct gb_pace *pace, bool link_idled)
{
	float guesses = pace->guesses * (link_idled ? SPEEDING_UP : SLOWING_DOWN);

	if (guesses <= USUAL_PACE * MOST_CHANGE && guesses >= USUAL_PACE / MOST_CHANGE)
		pace->guesses = guesses;
}

/* From what has been foreseen, or else from the last large batch that the GPU has run. */
struct gb_expert_set gb_guess_batch(const struct gb_weight *weight, const struct gb_pace *pace)
{
	const struct gb_group *group = weight->paged ? NULL : weight->group;
	size_t experts = group && group->batched ? group->bank->experts : 0;
	size_t quota = quota_of(pace, pace->columns), least = UINT8_MAX;
	unsigned short with[UINT8_MAX + 1] = { 0 };
	struct gb_expert_set set = { 0 };
	u8 demand[GB_MAX_EXPERTS];

	for (size_t e = 0; e < experts; e++) {
		const volatile struct gb_news *news = &group->bank->news[group->first + e];

		demand[e] = news->cached ? 0 : news->columns;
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
