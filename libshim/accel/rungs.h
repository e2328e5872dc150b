/* The ways to serve a launch, from the slowest to the fastest. A rung gives each operand a path. */
#ifndef GB_RUNGS_H
#define GB_RUNGS_H

#include "accel/bind.h"
#include "accel/stage.h"

/* At each but the first, dense matrices and attention's cells are staged. */
enum gb_rung {
	GB_RUNG_IN_PLACE,
	GB_RUNG_STAGE,	/* experts stay, unless they are on disk: then all of them are staged */
	GB_RUNG_GATHER, /* only pointers to weights change */
	GB_RUNG_SLOTS,	/* the ids change too */
};

/* Sets the operands' paths. False if the launch cannot take @rung, with @stages as they are now. */
bool gb_rung_plan(struct gb_binding *binding, enum gb_rung rung,
		  const struct gb_stage stages[GB_STAGED_KINDS]);

/* The first operand that takes @path, or NULL. */
const struct gb_operand *gb_first_on(const struct gb_binding *binding, enum gb_path path);

/* Whether any weight that the launch names cannot be read in place. */
bool gb_names_paged(const struct gb_binding *binding);

#endif
