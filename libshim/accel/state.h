/* The fast path's state on one GPU. It serves the context of the first model that spilled. */
#ifndef GB_STATE_H
#define GB_STATE_H

#include <stdatomic.h>

#include "accel/experts/cache.h"
#include "accel/lending.h"
#include "accel/probation.h"
#include "accel/verify.h"

/*
 * Models come and go, and buffers change size, only in a pause.
 * @lock guards all the rest, and is taken last.
 */
struct gb_accel {
	struct gb_lock lock;
	struct gb_device *dev;
	CUcontext ctx; /* NULL while stopped */
	struct gb_model *models;

	struct gb_helpers helpers;
	struct gb_lane lane;
	struct gb_stage stages[GB_STAGED_KINDS];
	struct gb_lending lending;
	struct gb_verify verify;
	struct gb_signatures signatures;
	struct gb_probation probation;
	struct gb_lookup latest;
	struct gb_binding binding; /* of the launch in hand, here to spare the caller's stack */

	/* Launches that got the rung that they should, and that the engine's ways kept from it. */
	unsigned long served, unserved;

	bool broken;	      /* a copy may be stale, so none is used until the models are freed */
	bool cache_wanted;    /* a launch could have used the cache */
	bool experts_foreign; /* too many launches that were unserved have read spilled experts */
};

extern struct gb_accel gb_accels[GB_MAX_DEVICES];

/* Set before any is started. */
extern const struct gb_adapter *_Atomic gb_adapter;

/* How many are started. While it is 0 the hooks have nothing to do. */
extern atomic_int gb_accels_started;

#define gb_for_each_accel(accel) \
	for (struct gb_accel *accel = gb_accels; (accel) < gb_accels + GB_MAX_DEVICES; (accel)++)

#define gb_for_each_stage(stage, accel)                \
	for (struct gb_stage *stage = (accel)->stages; \
	     (stage) < (accel)->stages + GB_STAGED_KINDS; (stage)++)

/* In the current context, which is @ctx. */
bool gb_accel_start(struct gb_accel *accel, struct gb_device *dev, CUcontext ctx);

/* Frees the models too. The GPU is drained, or else the context is not @alive. */
void gb_accel_stop(struct gb_accel *accel, bool alive);

/* The one that serves the thread's context, locked; or NULL. Call it inside the gate. */
struct gb_accel *gb_accel_lock_current(void);

/* Gives up on the copies after @err, if that is an error. */
void gb_accel_break_on(struct gb_accel *accel, CUresult err);

#endif
