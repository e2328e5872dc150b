#include "accel/lane.h"

#include <stdlib.h>

#include "cuda/captures.h"

#define for_each_branch(branch, capture)                     \
	for (struct gb_branch *branch = (capture)->branches; \
	     (branch) < (capture)->branches + GB_STAGED_KINDS; (branch)++)

CUresult gb_aside_join(struct gb_aside *aside, CUstream stream)
{
	CUresult err = gb_side_stream_join(&aside->guessing, stream);
	CUresult kept = gb_side_stream_join(&aside->upkeep, stream);

	return err ? err : kept;
}

static void stop_aside(struct gb_aside *aside, bool alive)
{
	gb_side_stream_stop(&aside->upkeep, alive);
	gb_side_stream_stop(&aside->guessing, alive);
}

CUresult gb_lane_start(struct gb_lane *lane)
{
	return gb_cu.cuEventCreate(&lane->last, CU_EVENT_DISABLE_TIMING);
}

void gb_lane_stop(struct gb_lane *lane, bool alive)
{
	for (size_t i = 0; i < lane->count; i++) {
		for_each_branch(branch, &lane->captures[i])
			gb_branch_stop(branch, alive);
		stop_aside(&lane->captures[i].aside, alive);
		if (alive)
			gb_cu.cuEventDestroy_v2(lane->captures[i].last);
	}
	if (alive && lane->last)
		gb_cu.cuEventDestroy_v2(lane->last);
	stop_aside(&lane->aside, alive);
	free(lane->captures);
	*lane = (struct gb_lane){ 0 };
}

static struct gb_lane_capture *add_capture(struct gb_lane *lane)
{
	struct gb_lane_capture *grown = realloc(lane->captures, (lane->count + 1) * sizeof(*grown));

	if (!grown)
		return NULL;
	lane->captures = grown;
	grown[lane->count] = (struct gb_lane_capture){ 0 };
	if (gb_cu.cuEventCreate(&grown[lane->count].last, CU_EVENT_DISABLE_TIMING))
		return NULL;
	return &grown[lane->count++];
}

static struct gb_lane_capture *capture_of(struct gb_lane *lane, cuuint64_t id)
{
	unsigned long epoch = gb_capture_epoch();
	struct gb_lane_capture *capture = NULL;

	for (size_t i = 0; i < lane->count; i++) {
		if (lane->captures[i].id == id)
			return &lane->captures[i];
		if (lane->captures[i].epoch != epoch)
			capture = &lane->captures[i];
	}
	if (!capture)
		capture = add_capture(lane);
	if (!capture)
		return NULL;
	capture->id = id;
	capture->epoch = epoch;
	capture->stream.handle = NULL;
	capture->aside.upkeep.loose = capture->aside.guessing.loose = false;
	capture->aside.routed = 0;
	for_each_branch(branch, capture)
		gb_branch_reset(branch);
	return capture;
}

CUresult gb_lane_enter(struct gb_lane *lane, CUstream stream, struct gb_turn *turn)
{
	struct gb_lane_capture *capture;
	CUstreamCaptureStatus status;
	cuuint64_t id;
	CUresult err;

	*turn = (struct gb_turn){ stream, ++lane->turns, .aside = &lane->aside };
	err = gb_cu.cuStreamGetCaptureInfo(stream, &status, &id);
	if (err)
		return err;
	if (status == CU_STREAM_CAPTURE_STATUS_NONE)
		return gb_cu.cuStreamWaitEvent(stream, lane->last, 0);
	if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

	capture = capture_of(lane, id);
	if (!capture)
		return CUDA_ERROR_OUT_OF_MEMORY;
	turn->capture = capture;
	turn->aside = &capture->aside;
	lane->captured = true;

	/* A needless wait would add an edge, and the driver is fastest with a plain chain. */
	if (!capture->stream.handle || gb_is_stream(capture->stream, stream))
		return CUDA_SUCCESS;
	return gb_cu.cuStreamWaitEvent(stream, capture->last, 0);
}

CUresult gb_lane_leave(struct gb_lane *lane, const struct gb_turn *turn)
{
	if (turn->aside->lapse)
		return turn->aside->lapse;
	if (!turn->capture)
		return gb_cu.cuEventRecord(lane->last, turn->stream);
	for_each_branch(branch, turn->capture)
		gb_branch_release(branch, turn->stream);
	turn->capture->stream = gb_name_stream(turn->stream);
	return gb_cu.cuEventRecord(turn->capture->last, turn->stream);
}

struct gb_lane_capture *gb_lane_capture_of(struct gb_lane *lane, CUstream stream)
{
	CUstreamCaptureStatus status;
	cuuint64_t id;

	if (!lane->count || gb_cu.cuStreamGetCaptureInfo(stream, &status, &id) ||
	    status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return NULL;
	for (size_t i = 0; i < lane->count; i++)
		if (lane->captures[i].id == id)
			return &lane->captures[i];
	return NULL;
}

void gb_lane_end_capture(struct gb_lane_capture *capture, CUstream stream)
{
	gb_aside_join(&capture->aside, stream);
	for_each_branch(branch, capture)
		gb_side_stream_join(&branch->side_stream, stream);
}
