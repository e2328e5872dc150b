/* Keeps the copies true: drops them when their source is written, and orders graphs with them. */
#include "accel/accel.h"
#include "accel/experts/cache.h"
#include "accel/experts/guess.h"
#include "accel/state.h"
#include "base/log.h"

static bool overlaps(const struct gb_weight *weight, struct gb_range range)
{
	return weight->span &&
	       gb_ranges_overlap(range, (struct gb_range){ weight->addr, weight->span });
}

static bool in_some_model(const struct gb_accel *accel, struct gb_range range)
{
	gb_for_each_model(model, accel->models)
		if (gb_ranges_overlap(range, model->region->range))
			return true;
	return false;
}

static CUresult discard_staged(struct gb_accel *accel, const struct gb_turn *turn)
{
	CUresult err = CUDA_SUCCESS;

	gb_for_each_stage(stage, accel)
		if (!err)
			err = gb_stage_discard(stage, turn);
	return err;
}

static CUresult drop_groups(struct gb_accel *accel, struct gb_range range,
			    const struct gb_turn *turn)
{
	CUresult err = CUDA_SUCCESS;

	gb_for_each_model(model, accel->models) {
		for (size_t i = 0; !err && i < model->group_count; i++) {
			const struct gb_group *group = &model->groups[i];
			bool written = false;

			for (unsigned int m = 0; m < group->count; m++)
				written |= overlaps(group->members[m], range);
			if (written && group->bank)
				err = gb_cache_drop(&accel->helpers, turn, group);
		}
	}
	return err;
}

/* The write is already in @stream, so later turns, and the copies that they start, follow it. */
static CUresult drop(struct gb_accel *accel, struct gb_range range, CUstream stream)
{
	struct gb_turn turn;
	CUresult err, left;

	err = gb_lane_enter(&accel->lane, stream, &turn);
	if (err)
		return err;
	err = discard_staged(accel, &turn);
	if (!err)
		err = drop_groups(accel, range, &turn);
	left = gb_lane_leave(&accel->lane, &turn);
	return err ? err : left;
}

/* A stream of another context cannot run the shim's kernels, so one of the shim's follows it. */
static CUresult drop_from_afar(struct gb_accel *accel, struct gb_range range, CUstream stream,
			       CUcontext ctx)
{
	CUresult err;

	if (gb_stream_capturing(stream))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	err = gb_cu.cuCtxPushCurrent_v2(accel->ctx);
	if (err)
		return err;
	err = gb_stream_follow(accel->helpers.side, stream, ctx);
	if (!err)
		err = drop(accel, range, accel->helpers.side);
	gb_pop_context();
	return err;
}

static void written(struct gb_accel *accel, struct gb_range range, CUstream stream)
{
	CUcontext ctx;
	CUresult err;

	if (accel->broken)
		return;
	err = gb_cu.cuStreamGetCtx(stream, &ctx);
	if (!err && ctx == accel->ctx && ctx == gb_current_context())
		err = drop(accel, range, stream);
	else if (!err)
		err = drop_from_afar(accel, range, stream, ctx);
	gb_accel_break_on(accel, err);
}

void gb_accel_written(struct gb_range range, CUstream stream)
{
	if (!gb_accels_started || !range.size)
		return;
	gb_for_each_accel(accel) {
		if (!in_some_model(accel, range))
			continue;
		gb_lock(&accel->lock);
		written(accel, range, stream);
		gb_unlock(&accel->lock);
	}
}

void gb_accel_launched(const struct gb_launch *launch)
{
	struct gb_accel *accel = gb_accel_lock_current();
	CUstream stream = launch->config.hStream;
	struct gb_call call;

	if (!accel)
		return;
	if (gb_call_read(&call, &accel->signatures, launch)) {
		gb_for_each_word(word, &call)
			if (gb_may_be_copied(
				    gb_weight_named(accel->models, word.value, word.alone)))
				written(accel, (struct gb_range){ word.value, 1 }, stream);
	} else {
		written(accel, (struct gb_range){ 0, SIZE_MAX }, stream);
	}
	gb_unlock(&accel->lock);
}

static CUresult launch_in_turn(struct gb_accel *accel, CUresult (*real)(CUgraphExec, CUstream),
			       CUgraphExec graph, CUstream stream)
{
	struct gb_turn turn;
	CUresult err;

	if (accel->broken) {
		gb_error("a graph was refused, because it may use a stale copy of the weights");
		return CUDA_ERROR_ILLEGAL_STATE;
	}
	err = gb_lane_enter(&accel->lane, stream, &turn);
	if (err)
		return err;
	err = discard_staged(accel, &turn);
	if (!err)
		err = gb_aside_join(turn.aside, stream);
	if (!err)
		err = real(graph, stream);
	gb_clerk_alert(accel->helpers.clerk);
	gb_accel_break_on(accel, gb_lane_leave(&accel->lane, &turn));
	return err;
}

CUresult gb_accel_graph_launch(CUresult (*real)(CUgraphExec graph, CUstream stream),
			       CUgraphExec graph, CUstream stream)
{
	struct gb_accel *accel = gb_accel_lock_current();
	CUresult err;

	if (!accel)
		return real(graph, stream);
	err = accel->lane.captured ? launch_in_turn(accel, real, graph, stream) :
				     real(graph, stream);
	gb_unlock(&accel->lock);
	return err;
}

bool gb_accel_waits_in(CUgraphNode node)
{
	gb_for_each_accel(accel)
		if (gb_clerk_is_awaited_by(accel->helpers.clerk, node))
			return true;
	return false;
}

void gb_accel_end_capture(CUstream stream)
{
	if (!gb_accels_started)
		return;
	gb_for_each_accel(accel) {
		struct gb_lane_capture *capture;

		gb_lock(&accel->lock);
		capture = gb_lane_capture_of(&accel->lane, stream);
		/* The graph cannot end before its guesses, and the next one would wait for them. */
		if (capture && capture->aside.guessing.loose && accel->ctx == gb_current_context())
			gb_guess_halt(&accel->helpers, stream);
		if (capture)
			gb_lane_end_capture(capture, stream);
		gb_unlock(&accel->lock);
	}
}
