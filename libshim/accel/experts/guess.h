/* Guesses at which experts a launch will use, so that they can cross the link while it is idle. */
#ifndef GB_GUESS_H
#define GB_GUESS_H

#include "accel/lane.h"
#include "accel/model.h"
#include "accel/step.h"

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

/*
 * How many experts are worth a guess for a batch of @columns. A wrong one takes the link from one
 * that is needed, so they are only to fill the time in which it would be idle.
 */
size_t gb_guess_quota(size_t columns);

/* So many of the uncached experts of @weight: those that the batch is surest to use. */
struct gb_expert_set gb_guess_batch(const struct gb_weight *weight, size_t columns);

/* All the uncached experts that the GPU's last large batch of @group has used. */
struct gb_expert_set gb_batch_misses(const struct gb_group *group);

#endif
