/* Guesses at which experts a launch will use, so that they can cross the link while it is idle. */
#ifndef GB_GUESS_H
#define GB_GUESS_H

#include "accel/lane.h"
#include "accel/model.h"
#include "accel/step.h"

/*
 * How many experts are guessed for a large batch. A wrong one takes the link from one that is
 * needed, so they are only to fill the time in which it would be idle. That depends on the GPU, the
 * link and the model, so it is found by trying.
 */
struct gb_pace {
	size_t columns; /* of the latest launch on experts */
	float guesses;	/* for each of those */
};

/* Whether the launch of the router of @group, on @input, should have gb_guess_routing() first. */
bool gb_guess_is_due(const struct gb_group *group, const struct gb_floats *input);

/* Sets @group->routed. For a few tokens, the turn's stream for upkeep forks here. */
void gb_guess_routing(const struct gb_helpers *helpers, const struct gb_turn *turn,
		      const struct gb_pace *pace, struct gb_group *group,
		      const struct gb_floats *input);

/*
 * These score the experts of the layers after @group, choose among them for tokens that have so
 * many @ids together, and fetch those. Each needs the one before to have succeeded.
 */
bool gb_guess_score(const struct gb_helpers *helpers, CUstream stream, const struct gb_group *group,
		    const struct gb_routed *routed);
bool gb_guess_choose(const struct gb_helpers *helpers, CUstream stream,
		     const struct gb_group *group, unsigned int ids);
void gb_guess_fetch(const struct gb_helpers *helpers, CUstream stream,
		    const struct gb_group *group);

/* Ends that fetch, as the next layer's gb_route does. What has arrived is still used. */
void gb_guess_halt(const struct gb_helpers *helpers, CUstream stream);

/* Up to this many columns, a batch is taken for a few sequences decoding, and may evict. */
#define GB_SMALL_BATCH 128

/* Whether it pays to wait for the router of a batch of so many @columns; see gb_stage_learn(). */
bool gb_batch_is_learned(const struct gb_group *group, size_t columns);

void gb_pace_start(struct gb_pace *pace);

/* Once a router has run: whether the guesses for its layer had all arrived by then. */
void gb_pace_adjust(struct gb_pace *pace, bool link_idled);

/* Of the uncached experts of @weight, those that the batch is surest to use. */
struct gb_expert_set gb_guess_batch(const struct gb_weight *weight, const struct gb_pace *pace);

/* All the uncached experts that the GPU's last large batch of @group has used. */
struct gb_expert_set gb_batch_misses(const struct gb_group *group);

#endif
