/*
 * Runs a launch twice, on clones of all that it can write, and compares them: once with its
 * operands where they are, and once with the worst copies that its rung allows. Those are filled
 * with 0xFF wherever the kernel should not look, and no expert's slot has the number of its id.
 */
#ifndef GB_TRIAL_H
#define GB_TRIAL_H

#include "accel/clones.h"
#include "accel/rungs.h"
#include "memory/pause.h"

enum gb_outcome {
	GB_UNDECIDED,
	GB_PASSED,
	GB_FAILED,
};

/* What a trial borrows from the fast path. It takes a turn, and leaves the stages empty. */
struct gb_workshop {
	const struct gb_helpers *helpers;
	struct gb_lane *lane;
	struct gb_stage *stages;
};

/* All zeros is empty. It is too large for the stack of the program's thread. */
struct gb_trial {
	/* Pinned RAM, outside the budgets: it is taken inside the gate, and only for one step. */
	struct gb_trial_ram *ram;
	char *room;
	size_t room_size;
	uint64_t slow_step; /* in which the GPU was too slow to wait for */

	struct gb_binding binding; /* its operands' copies are the trial's own */
	struct gb_clones clones;
	CUdeviceptr places[GB_MAX_OPERANDS]; /* of those copies */
	unsigned short slot_of[GB_MAX_EXPERTS];
};

/*
 * For a binding that is planned for some rung. It waits a limited time for the launch's stream,
 * unless that is capturing.
 */
enum gb_outcome gb_trial_run(struct gb_trial *trial, const struct gb_workshop *shop,
			     const struct gb_binding *binding);

/* Set when any trial takes RAM, so that the end of a step can tell without a lock. */
extern atomic_bool gb_trial_has_ram;

/* All the RAM that it has taken, for the caller to release; or NULL. */
struct gb_garbage *gb_trial_give_up_ram(struct gb_trial *trial);

#endif
