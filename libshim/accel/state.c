#include "accel/state.h"

#include "base/log.h"

struct gb_accel gb_accels[GB_MAX_DEVICES] = {
	[0 ... GB_MAX_DEVICES - 1] = { .lock = GB_LOCK_INIT(GB_RANK_ACCEL) },
};

const struct gb_adapter *_Atomic gb_adapter;
atomic_int gb_accels_started;

bool gb_accel_start(struct gb_accel *accel, struct gb_device *dev, CUcontext ctx)
{
	CUresult err = gb_helpers_start(&accel->helpers, dev);

	if (!err)
		err = gb_lane_start(&accel->lane);
	for (enum gb_staged kind = 0; !err && kind < GB_STAGED_KINDS; kind++)
		err = gb_stage_start(&accel->stages[kind], kind);
	accel->dev = dev;
	accel->ctx = ctx;
	gb_accels_started++;
	if (!err)
		return true;

	gb_notice_once("staging and the expert cache could not start (CUDA error %d); spilled "
		       "weights will be read in place, which is slow",
		       err);
	gb_accel_stop(accel, true);
	return false;
}

void gb_accel_stop(struct gb_accel *accel, bool alive)
{
	gb_clerk_stop(accel->helpers.clerk);
	while (accel->models) {
		struct gb_model *model = accel->models;

		accel->models = model->next;
		gb_model_free(model);
	}
	gb_signatures_clear(&accel->signatures);
	gb_probation_stop(&accel->probation, alive);
	gb_arena_release(&accel->verify.arena);
	gb_for_each_stage(stage, accel)
		gb_stage_stop(stage, alive);
	gb_lane_stop(&accel->lane, alive);
	gb_helpers_stop(&accel->helpers, alive);

	accel->verify.wanted = accel->served = accel->unserved = 0;
	accel->latest = (struct gb_lookup){ 0 };
	accel->broken = accel->cache_wanted = accel->experts_foreign = false;
	accel->lending.settled = accel->lending.lent = false;
	accel->lending.calm = 0;
	accel->ctx = NULL;
	gb_accels_started--;
}

struct gb_accel *gb_accel_lock_current(void)
{
	CUcontext ctx = gb_accels_started ? gb_current_context() : NULL;

	gb_assert_held(GB_RANK_GATE);
	if (!ctx)
		return NULL;
	gb_for_each_accel(accel) {
		if (accel->ctx == ctx) {
			gb_lock(&accel->lock);
			return accel;
		}
	}
	return NULL;
}

void gb_accel_break_on(struct gb_accel *accel, CUresult err)
{
	if (err && !accel->broken) {
		gb_error("CUDA error %d may have left a stale copy of the weights; they will be "
			 "read in place, and graphs that use the copies will be refused",
			 err);
		accel->broken = true;
	}
}
