/* Weighs the shim against llama.cpp's own offload, for one piece of work. Pure. */
#ifndef GB_ESTIMATE_H
#define GB_ESTIMATE_H

#include "cost/timing.h"

/* With no preference in the routing, as is expected of the model, and at its best. */
enum {
	GB_HITS_LOW,
	GB_HITS_EXPECTED,
	GB_HITS_HIGH,
	GB_HIT_RATES
};

/* How much of the context is in use. The choice is made for the usual fill. */
enum {
	GB_EMPTY,
	GB_USUAL,
	GB_FULL,
	GB_FILLS
};

enum gb_choice {
	GB_CHOICE_FITS, /* in VRAM */
	GB_CHOICE_GREENBOOST,
	GB_CHOICE_ENGINE,
	GB_CHOICE_TOO_LARGE, /* for VRAM and RAM together */
};

/* What is asked of the model. */
struct gb_work {
	/*
	 * 0 if the needs have the context that was asked for. Else llama.cpp picks, from this up.
	 */
	size_t least_context;
	size_t sequences, drafted;
	size_t margin; /* what llama.cpp leaves of the free memory that it is told */
};

/* In tokens a second; 0 is unknown. */
struct gb_rates {
	double prompt, decode;
};

/* What earlier runs have shown of this model on this machine. All zeros is nothing. */
struct gb_history {
	bool knows_locality;
	double locality;
	/* As greenboost compare measured them, with a context that was nearly empty. */
	struct gb_rates ours, engine;
	struct gb_rates paged_ours, paged_engine; /* with the model in its file */
	bool differs; /* the fast path's output did, from that of --accel off */
};

/* For one fill. Speeds are in tokens a second, of all sequences together, or 0 if it cannot run. */
struct gb_sides {
	struct gb_split ours, engine, tuned; /* the last is llama.cpp with its expert cache */

	double hit_rate[GB_HIT_RATES], speed[GB_HIT_RATES]; /* all alike without a cache */
	double engine_speed, tuned_speed, cpu_share;
	double prompt_speed, engine_prompt_speed, tuned_prompt_speed;
	double break_even; /* the hit rate that matches the engine: 0 if any does, over 1 if none */
};

struct gb_estimate {
	enum gb_choice choice;
	/* Under the shim; and, if llama.cpp is to choose that, the memory to let it fill. */
	size_t context, offer;
	size_t engine_context;
	struct gb_sides at[GB_FILLS];

	/* At the usual fill, and corrected by the history's speeds if it has some. */
	struct gb_rates ours, engine, tuned;
};

/* All that an estimate depends on. */
struct gb_premises {
	struct gb_needs needs;
	struct gb_work work;
	struct gb_room room;
	struct gb_speeds speeds;
	struct gb_history history;
};

/*
 * Without the speeds there are only the splits, and a choice that needs none; else it is
 * GB_CHOICE_ENGINE. False if memory ran out.
 */
bool gb_estimate(const struct gb_premises *given, struct gb_estimate *estimate);

/* A step with the context of @needs at that @fill, and the routing that is expected. */
struct gb_load gb_load_of(const struct gb_premises *given, const struct gb_needs *needs, int fill);
double gb_locality_of(const struct gb_premises *given);

/* @usual, unless there are @measured speeds. Those get the time that a fuller context adds. */
struct gb_rates gb_corrected(struct gb_rates measured, double empty, struct gb_rates usual);

/* How many times as fast @rates do the work as @others, prompts included. Neither is unknown. */
double gb_gain(struct gb_rates rates, struct gb_rates others);

/* The longest context with which the model fits under the shim; 0 if there is none. */
size_t gb_longest_context(const struct gb_premises *given);

/* The estimates are rough, and a user forgives a missed gain sooner than a loss. */
#define GB_LEAST_GAIN 1.1

/* Whether @ours lead by enough to be chosen. Any lead will do if it was @measured. */
static inline bool gb_wins(struct gb_rates ours, struct gb_rates engine, bool measured)
{
	return gb_gain(ours, engine) > (measured ? 1 : GB_LEAST_GAIN);
}

#endif
