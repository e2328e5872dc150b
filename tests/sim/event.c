/* Events: they order streams, and inside a capture they fork and join them. */
#include "sim/stream.h"

struct CUevent_st {
	struct sim_object object;
	CUcontext ctx;
	bool recorded, timed;
	uint64_t clock;
	cuuint64_t capture_id; /* of the capture that @mark belongs to, or 0 */
	sim_mark mark;
};

/* NULL also if that capture has ended. */
static struct sim_capture *capture_of(CUevent event)
{
	sim_for_each(struct sim_capture, capture, SIM_OBJECT_CAPTURE)
		if (capture->id == event->capture_id)
			return capture;
	return NULL;
}

void sim_drop_events(CUcontext ctx)
{
	sim_for_each(struct CUevent_st, event, SIM_OBJECT_EVENT)
		if (event->ctx == ctx)
			sim_object_free(event);
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_CREATES);

	if (!event)
		return CUDA_ERROR_INVALID_VALUE;
	*event = sim_object_new(SIM_OBJECT_EVENT, sizeof(**event), true);
	(*event)->ctx = sim_context();
	(*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (!sim_object_find(SIM_OBJECT_EVENT, event))
		return CUDA_ERROR_INVALID_HANDLE;
	sim_object_free(event);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	SIM_ENTER(0);
	CUresult err = sim_stream_use(&stream);

	if (err)
		return err;
	if (!sim_object_find(SIM_OBJECT_EVENT, event) || event->ctx != stream->ctx)
		return CUDA_ERROR_INVALID_HANDLE;
	event->recorded = true;
	event->clock = stream->clock;
	event->capture_id = stream->capture ? stream->capture->id : 0;
	event->mark = sim_stream_order(stream);
	return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext ctx, CUevent event)
{
	SIM_ENTER(0);

	if (!sim_object_find(SIM_OBJECT_EVENT, event) || event->ctx != ctx)
		return CUDA_ERROR_INVALID_HANDLE;
	if (sim_break_captures(ctx, false))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	event->recorded = true;
	event->capture_id = 0;
	event->mark = sim_context_mark(ctx);
	return ctx->fault;
}

/* Only the streams that exist now wait. */
CUresult cuCtxWaitEvent(CUcontext ctx, CUevent event)
{
	SIM_ENTER(0);

	if (!sim_object_find(SIM_OBJECT_EVENT, event))
		return CUDA_ERROR_INVALID_HANDLE;
	if (sim_break_captures(ctx, false) || event->capture_id)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM)
		if (stream->ctx == ctx)
			stream->tail = sim_work_join(&sim_queue, ctx, stream->tail, event->mark);
	return CUDA_SUCCESS;
}

static CUresult reach(CUevent event, bool wait)
{
	struct sim_capture *capture;

	if (!sim_object_find(SIM_OBJECT_EVENT, event))
		return CUDA_ERROR_INVALID_HANDLE;
	capture = capture_of(event);
	if (capture)
		capture->invalidated = true;
	if (event->capture_id)
		return capture ? CUDA_ERROR_CAPTURED_EVENT : CUDA_ERROR_INVALID_VALUE;
	if (wait)
		sim_run_until(event->mark);
	else if (!sim_try_until(event->mark))
		return CUDA_ERROR_NOT_READY;
	return event->ctx->fault;
}

CUresult cuEventSynchronize(CUevent event)
{
	sim_stall_next_call();
	SIM_ENTER(SIM_UNSAFE | SIM_WAITS);

	return reach(event, true);
}

/* The GPU has always just got there, unless it is stalled or waits for the host. */
CUresult cuEventQuery(CUevent event)
{
	SIM_ENTER(SIM_UNSAFE);

	return sim_is_stalled() ? CUDA_ERROR_NOT_READY : reach(event, false);
}

/* Meaningful for two events of one stream. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	SIM_ENTER(0);

	if (!sim_object_find(SIM_OBJECT_EVENT, start) || !sim_object_find(SIM_OBJECT_EVENT, end) ||
	    !start->recorded || !end->recorded || !start->timed || !end->timed)
		return CUDA_ERROR_INVALID_HANDLE;
	*milliseconds = (float)(end->clock - start->clock) / 1e6F;
	return CUDA_SUCCESS;
}

static CUresult wait_in_capture(CUstream stream, CUevent event, struct sim_capture *capture)
{
	if (capture->invalidated)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	if (stream->legacy) {
		capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	}
	if (stream->capture && stream->capture != capture) {
		capture->invalidated = stream->capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_MERGE;
	}
	stream->capture = capture;
	stream->captured_tail =
		sim_work_join(&capture->work, stream->ctx, stream->captured_tail, event->mark);
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	SIM_ENTER(0);
	CUresult err = flags ? CUDA_ERROR_INVALID_VALUE : sim_stream_use(&stream);
	struct sim_capture *capture;

	if (err)
		return err;
	if (!sim_object_find(SIM_OBJECT_EVENT, event))
		return CUDA_ERROR_INVALID_HANDLE;
	if (!event->recorded)
		return CUDA_SUCCESS;
	capture = capture_of(event);
	if (capture)
		return wait_in_capture(stream, event, capture);
	if (stream->capture) {
		stream->capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
	}
	if (event->capture_id)
		return CUDA_ERROR_INVALID_VALUE;
	stream->tail = sim_work_join(&sim_queue, stream->ctx, stream->tail, event->mark);
	/* Whoever waits for the stream's context now waits for the other's work too. */
	if (event->ctx != stream->ctx)
		sim_submit(stream, NULL, NULL, 0);
	return CUDA_SUCCESS;
}
