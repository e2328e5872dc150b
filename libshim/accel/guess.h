/* Guesses at which experts a launch will use, so that they can cross the link while it is idle. */
#ifndef GB_GUESS_H
#define GB_GUESS_H

#include "accel/lane.h"
#include "accel/model.h"
#include "engines/step.h"

/*
 * Before a launch of the router of @group: halts the fetch of its guesses, and scores the next
 * group's experts for the same @input. Needs no turn.
 */
void gb_guess_routing(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group,
		      const struct gb_floats *input);

/* Only halts. What has arrived of the guesses is still used. */
void gb_guess_halt(const struct gb_helpers *helpers, CUstream stream);

/*
 * After the misses of @group have been queued: starts to fetch for the group that was scored.
 * The tokens that were scored have so many @ids together.
 */
void gb_guess_ahead(const struct gb_helpers *helpers, const struct gb_turn *turn,
		    const struct gb_group *group, unsigned int ids);

/* The uncached experts of @weight that a batch of @columns is all but sure to use. */
struct gb_expert_set gb_guess_batch(const struct gb_weight *weight, size_t columns);

#endif
