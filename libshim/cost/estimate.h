/*
 * The cost model: how fast a model should decode under the shim, and under llama.cpp's own
 * offload. Pure: no driver and no state. docs/planning.md says where its constants come from.
 */
#ifndef GB_ESTIMATE_H
#define GB_ESTIMATE_H

#include "cost/speeds.h"
#include "cost/split.h"

/* With no preference in the routing, as trained models have been seen to do, and at their best. */
enum {
	GB_HITS_LOW,
	GB_HITS_EXPECTED,
	GB_HITS_HIGH,
	GB_HIT_RATES
};

enum gb_choice {
	GB_CHOICE_FITS, /* in VRAM */
	GB_CHOICE_GREENBOOST,
	GB_CHOICE_ENGINE,
	GB_CHOICE_TOO_LARGE, /* for VRAM and RAM together */
};

/* Speeds are in tokens a second, of all sequences together. */
struct gb_estimate {
	enum gb_choice choice;
	/* Under the shim; and, if llama.cpp is to choose that, the memory to let it fill. */
	size_t context, offer;
	struct gb_split ours, engine;

	double hit_rate[GB_HIT_RATES], speed[GB_HIT_RATES]; /* all alike without a cache */
	double engine_speed;
	double break_even; /* the hit rate that matches the engine: 0 if any does, over 1 if none */
};

/*
 * For a context that is empty, or @full. If use->context is 0, llama.cpp chooses it on each
 * side. With no @speeds there are only the splits, and a choice that needs none; else it
 * is GB_CHOICE_ENGINE. False if memory ran out.
 */
bool gb_estimate(const struct gb_gguf *model, const struct gb_use *use, const struct gb_room *room,
		 const struct gb_speeds *speeds, bool full, struct gb_estimate *estimate);

#endif
