/*
 * A kernel is tried once on each rung, for each pattern of operands, before it is trusted there. A
 * trial cannot see a race, nor a read that depends on the data: safety comes from the meaning of
 * the step, and this is the second line.
 */
#ifndef GB_PROBATION_H
#define GB_PROBATION_H

#include "accel/trial.h"

/* All zeros is empty. */
struct gb_probation {
	size_t count;
	struct gb_record *records;
	struct gb_trial trial;
};

/* For a binding that is planned for @rung. It may run a trial, and wait for that. */
enum gb_outcome gb_probation_of(struct gb_probation *probation, const struct gb_workshop *shop,
				const struct gb_binding *binding, enum gb_rung rung);

/* If the context is not @alive, its memory has gone with it. */
void gb_probation_stop(struct gb_probation *probation, bool alive);

#endif
