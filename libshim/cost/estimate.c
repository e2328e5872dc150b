#include "cost/estimate.h"

/*
 * A conversation that ends at any length, up to the context's, has a third of it in use on average.
 */
#define USUAL_FILL 3
/* Tokens of prompt that are read for each token that is generated. */
#define PROMPT_TOKENS 4

/*
 * Told of all memory, llama.cpp would pin it all for a context. So it is offered what it would need
 * with the context that the real card gets, and this for what the needs do not show.
 */
#define OFFER_SLACK GiB
#define BISECTIONS 20

/* The longest context from @low to that of @needs which fits in @memory, or else @low. */
static struct gb_needs longest_within(const struct gb_needs *needs, size_t low, size_t memory)
{
	size_t high = needs->context;

	if (!low || (high && low >= high))
		return *needs;
	while (low < high) {
		size_t middle = (low + high + 1) / 2;
		struct gb_needs tried = gb_needs_at(needs, middle);

		if (gb_needs_total(&tried) <= memory)
			low = middle;
		else
			high = middle - 1;
	}
	return gb_needs_at(needs, low);
}

size_t gb_longest_context(const struct gb_premises *given)
{
	size_t total = gb_needs_total(&given->needs);
	size_t memory = sub_floor(total, gb_split_shortfall(&given->needs, &given->room));
	struct gb_needs shorter = longest_within(&given->needs, GB_CONTEXT_UNIT, memory);

	return gb_needs_total(&shorter) <= memory ? round_down(shorter.context, GB_CONTEXT_UNIT) :
						    0;
}

/* A window is taken to fill as the rest does. */
static size_t kv_in_use(const struct gb_needs *needs, int fill)
{
	size_t cells = needs->kv - needs->state;

	if (fill == GB_EMPTY)
		return needs->state;
	return needs->state + (fill == GB_FULL ? cells : cells / USUAL_FILL);
}

double gb_locality_of(const struct gb_premises *given)
{
	double alone = given->history.knows_locality ? given->history.locality :
						       gb_usual_locality(&given->needs);

	return gb_shared_locality(alone, given->work.sequences);
}

static double break_even(const struct gb_load *load, const struct gb_sides *sides)
{
	double low = 0, high = 1;

	if (gb_decode_ours(load, &sides->ours, 0) >= sides->engine_speed)
		return 0;
	if (gb_decode_ours(load, &sides->ours, 1) < sides->engine_speed)
		return 2;
	for (int i = 0; i < BISECTIONS; i++) {
		double middle = (low + high) / 2;

		*(gb_decode_ours(load, &sides->ours, middle) < sides->engine_speed ? &low : &high) =
			middle;
	}
	return high;
}

static void time_ours(const struct gb_load *load, double locality, struct gb_sides *sides)
{
	const double localities[GB_HIT_RATES] = { GB_UNIFORM_ROUTING, locality, 3 * locality + 4 };

	for (int i = 0; i < GB_HIT_RATES; i++) {
		sides->hit_rate[i] = gb_hit_rate(gb_share_cached(&sides->ours), localities[i]);
		sides->speed[i] = gb_decode_ours(load, &sides->ours, sides->hit_rate[i]);
	}
	sides->prompt_speed = gb_prompt_served(load, gb_prompt_ours(load, &sides->ours),
					       sides->speed[GB_HITS_EXPECTED]);
	if (sides->ours.cache)
		sides->break_even = break_even(load, sides);
}

static void time_engine(const struct gb_load *load, double locality, struct gb_sides *sides)
{
	if (sides->engine.fits) {
		sides->engine_speed = gb_decode_engine(load, &sides->engine);
		sides->engine_prompt_speed = gb_prompt_served(
			load, gb_prompt_engine(load, &sides->engine), sides->engine_speed);
	}
	if (sides->tuned.fits) {
		sides->tuned_speed = gb_decode_engine_cache(
			load, &sides->tuned, gb_hit_rate(gb_share_cached(&sides->tuned), locality),
			&sides->cpu_share);
		sides->tuned_prompt_speed = gb_prompt_served(
			load, gb_prompt_engine(load, &sides->tuned), sides->tuned_speed);
	}
}

struct gb_load gb_load_of(const struct gb_premises *given, const struct gb_needs *needs, int fill)
{
	/* Whoever leaves the context to llama.cpp has not asked for a long one. */
	if (fill == GB_USUAL && given->work.least_context)
		fill = GB_EMPTY;
	return (struct gb_load){ needs, &given->speeds, given->work.sequences, given->work.drafted,
				 kv_in_use(needs, fill) };
}

static bool weigh(const struct gb_premises *given, const struct gb_needs *ours,
		  const struct gb_needs *engine, int fill, struct gb_sides *sides)
{
	struct gb_load our_load = gb_load_of(given, ours, fill),
		       load = gb_load_of(given, engine, fill);

	sides->engine = gb_split_engine(engine, &given->room);
	if (sides->engine.experts.ram)
		sides->tuned = gb_split_engine_cache(engine, &given->room);
	if (!gb_split_ours(ours, &given->room, our_load.kv_in_use, &sides->ours))
		return false;
	if (!given->speeds.link || !given->speeds.ram)
		return true;
	time_engine(&load, gb_locality_of(given), sides);
	if (sides->ours.fits)
		time_ours(&our_load, gb_locality_of(given), sides);
	return true;
}

struct gb_rates gb_corrected(struct gb_rates measured, double empty, struct gb_rates usual)
{
	if (!measured.decode || !usual.decode)
		return usual;
	measured.decode = 1 / (1 / measured.decode +
			       (empty > usual.decode ? 1 / usual.decode - 1 / empty : 0));
	return measured;
}

static double seconds_for(struct gb_rates rates)
{
	return 1 / rates.decode + PROMPT_TOKENS / rates.prompt;
}

double gb_gain(struct gb_rates rates, struct gb_rates others)
{
	return seconds_for(others) / seconds_for(rates);
}

/* The rival is the offload that llama.cpp picks by itself, as that is what standing aside gives. */
static enum gb_choice choose(const struct gb_premises *given, const struct gb_estimate *estimate)
{
	const struct gb_split *ours = &estimate->at[GB_EMPTY].ours;

	if (!ours->fits)
		return GB_CHOICE_TOO_LARGE;
	if (!gb_split_ram(ours))
		return GB_CHOICE_FITS;
	if (!estimate->ours.decode || given->history.differs)
		return GB_CHOICE_ENGINE;
	if (!estimate->engine.decode ||
	    gb_wins(estimate->ours, estimate->engine, given->history.ours.decode != 0))
		return GB_CHOICE_GREENBOOST;
	return GB_CHOICE_ENGINE;
}

bool gb_estimate(const struct gb_premises *given, struct gb_estimate *estimate)
{
	const struct gb_sides *empty = &estimate->at[GB_EMPTY], *usual = &estimate->at[GB_USUAL];
	const struct gb_room *room = &given->room;
	size_t least = given->work.least_context;
	struct gb_needs engine = longest_within(&given->needs, least, room->engine_vram), ours;

	*estimate = (struct gb_estimate){ .engine_context = engine.context };
	estimate->offer = min_size(gb_needs_total(&engine) + OFFER_SLACK,
				   sub_floor(room->vram + room->ram, given->work.margin));
	ours = longest_within(&given->needs, least, estimate->offer);
	estimate->context = ours.context;
	for (int fill = 0; fill < GB_FILLS; fill++)
		if (!weigh(given, &ours, &engine, fill, &estimate->at[fill]))
			return false;

	estimate->ours = gb_corrected(
		given->history.ours, empty->speed[GB_HITS_EXPECTED],
		(struct gb_rates){ usual->prompt_speed, usual->speed[GB_HITS_EXPECTED] });
	estimate->engine =
		gb_corrected(given->history.engine, empty->engine_speed,
			     (struct gb_rates){ usual->engine_prompt_speed, usual->engine_speed });
	estimate->tuned = (struct gb_rates){ usual->tuned_prompt_speed, usual->tuned_speed };
	estimate->choice = choose(given, estimate);
	return true;
}
