#include "sim/stream.h"

static CUstream new_stream(bool blocking, bool counted)
{
	CUstream stream = sim_object_new(SIM_OBJECT_STREAM, sizeof(*stream), counted);

	stream->ctx = sim_context();
	stream->blocking = blocking;
	return stream;
}

static CUstream legacy_of(CUcontext ctx)
{
	CUstream made;

	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM)
		if (stream->ctx == ctx && stream->legacy)
			return stream;
	made = new_stream(false, false);
	made->ctx = ctx;
	made->legacy = true;
	return made;
}

static CUstream own_stream(void)
{
	CUstream made;

	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM)
		if (stream->ctx == sim_context() && stream->thread == sim_thread_id())
			return stream;
	made = new_stream(true, false);
	made->thread = sim_thread_id();
	return made;
}

CUresult sim_stream_find(CUstream *stream)
{
	CUstream handle = *stream;
	CUresult err;

	if (!handle)
		handle = sim_in_twin ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
	if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
		return sim_object_find(SIM_OBJECT_STREAM, handle) ? handle->ctx->fault :
								    CUDA_ERROR_INVALID_HANDLE;
	err = sim_check_context();
	if (!err)
		*stream = handle == CU_STREAM_LEGACY ? legacy_of(sim_context()) : own_stream();
	return err;
}

CUresult sim_stream_use(CUstream *stream)
{
	CUresult err = sim_stream_find(stream);

	if (err)
		return err;
	if ((*stream)->capture && (*stream)->capture->invalidated)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	if (!(*stream)->legacy)
		return CUDA_SUCCESS;
	if (sim_break_captures((*stream)->ctx, true))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	return sim_check_unsafe();
}

sim_mark sim_stream_order(CUstream stream)
{
	sim_mark after = stream->tail;

	if (stream->capture)
		return stream->captured_tail;
	/* The legacy stream and the blocking streams of a context wait for each other. */
	sim_for_each(struct CUstream_st, other, SIM_OBJECT_STREAM)
		if (other->ctx == stream->ctx &&
		    ((stream->legacy && other->blocking) || (stream->blocking && other->legacy)))
			after = sim_work_join(&sim_queue, stream->ctx, after, other->tail);
	return after;
}

void sim_submit(CUstream stream, void (*run)(void *data), void *data, size_t size)
{
	struct sim_work work = { .run = run,
				 .data = data,
				 .size = size,
				 .ctx = stream->ctx,
				 .after = { sim_stream_order(stream) } };

	if (stream->capture)
		stream->captured_tail = sim_work_add(&stream->capture->work, work);
	else
		stream->tail = sim_work_add(&sim_queue, work);
}

CUresult sim_stream_wait(CUstream stream)
{
	sim_run_until(stream->legacy ? sim_stream_order(stream) : stream->tail);
	return stream->ctx->fault;
}

static void destroy(CUstream stream)
{
	if (stream->capture && stream->capture->origin == stream)
		sim_capture_free(stream->capture);
	sim_object_free(stream);
}

void sim_drop_streams(CUcontext ctx)
{
	sim_drop_events(ctx);
	sim_drop_graphs(ctx);
	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM)
		if (stream->ctx == ctx)
			destroy(stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_CREATES);

	if (!stream || (flags & ~CU_STREAM_NON_BLOCKING))
		return CUDA_ERROR_INVALID_VALUE;
	*stream = new_stream(!flags, true);
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (!sim_object_find(SIM_OBJECT_STREAM, stream))
		return CUDA_ERROR_INVALID_HANDLE;
	/* Its work goes on, and the legacy stream still waits for it. */
	if (stream->blocking) {
		CUstream legacy = legacy_of(stream->ctx);

		legacy->tail = sim_work_join(&sim_queue, stream->ctx, legacy->tail, stream->tail);
	}
	destroy(stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *ctx)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUresult err = ctx ? sim_stream_find(&stream) : CUDA_ERROR_INVALID_VALUE;

	if (!err)
		*ctx = stream->ctx;
	return err;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	SIM_ENTER(SIM_WAITS);
	CUresult err = sim_stream_use(&stream);

	if (err)
		return err;
	if (stream->capture) {
		stream->capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	}
	err = sim_check_unsafe();
	return err ? err : sim_stream_wait(stream);
}
