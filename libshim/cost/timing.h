/*
 * The cost model: how fast a model should run where a split puts it. Pure: no driver and no state.
 * docs/planning.md says where its constants come from.
 */
#ifndef GB_TIMING_H
#define GB_TIMING_H

#include "cost/speeds.h"
#include "cost/split.h"

/* The locality of routing that has no preference among experts. A higher one has more hits. */
#define GB_UNIFORM_ROUTING (-1.0)

/* One step of decoding. */
struct gb_load {
	const struct gb_needs *needs;
	const struct gb_speeds *speeds;
	size_t sequences, drafted; /* the tokens that are drafted are for each sequence */
	size_t kv_in_use;
};

/* What trained models of this shape have been seen to have. */
double gb_usual_locality(const struct gb_needs *needs);

/* Each of several @sequences has a subject of its own, so one cache suits them less well. */
double gb_shared_locality(double locality, size_t sequences);

/* The seconds in which the engine's CPU picks a token from the logits, while the GPU waits. */
double gb_sampling(const struct gb_needs *needs);

/* For a cache that holds the share @cached of the experts; and the inverse. */
double gb_hit_rate(double cached, double locality);
double gb_locality(double cached, double hit_rate);

/* The share of the experts in RAM that the cache of @split holds. */
double gb_share_cached(const struct gb_split *split);

/* These give tokens a second, of all sequences together. */
double gb_decode_ours(const struct gb_load *load, const struct gb_split *split, double hit_rate);
double gb_decode_engine(const struct gb_load *load, const struct gb_split *split);
/* With the better @cpu_share: 0, or gb_cpu_share(). */
double gb_decode_engine_cache(const struct gb_load *load, const struct gb_split *split,
			      double hit_rate, double *cpu_share);
double gb_prompt_ours(const struct gb_load *load, const struct gb_split *split);
double gb_prompt_engine(const struct gb_load *load, const struct gb_split *split);

/* A server's speed for a prompt of one micro-batch, on a side that has those two speeds. */
double gb_prompt_served(const struct gb_load *load, double prompt, double decode);

/* What one side reads from the model's file. */
struct gb_paged {
	size_t matrices;	      /* for every step */
	size_t experts, experts_held; /* those that may be read, and as many as memory keeps */
	bool by_faults;		      /* through a mapping, as llama.cpp does */
};

/* The speeds with those reads, from the speeds @in_ram. */
double gb_decode_paged(const struct gb_load *load, const struct gb_paged *paged, double locality,
		       double in_ram);
double gb_prompt_paged(const struct gb_load *load, const struct gb_paged *paged, double in_ram);

/* The share of its cache's misses with which llama.cpp's CPU finishes when the link does. */
double gb_cpu_share(const struct gb_speeds *speeds);

#endif
