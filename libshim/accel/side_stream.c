#include "accel/side_stream.h"

void gb_side_stream_stop(struct gb_side_stream *side_stream, bool alive)
{
	if (alive && side_stream->mark)
		gb_cu.cuEventDestroy_v2(side_stream->mark);
	if (alive && side_stream->side)
		gb_cu.cuStreamDestroy_v2(side_stream->side);
	*side_stream = (struct gb_side_stream){ 0 };
}

static CUresult follow(const struct gb_side_stream *side_stream, CUstream stream, CUstream leader)
{
	CUresult err = gb_cu.cuEventRecord(side_stream->mark, leader);

	return err ? err : gb_cu.cuStreamWaitEvent(stream, side_stream->mark, 0);
}

CUresult gb_side_stream_fork(struct gb_side_stream *side_stream, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	if (!side_stream->mark)
		err = gb_cu.cuEventCreate(&side_stream->mark, CU_EVENT_DISABLE_TIMING);
	if (!err && !side_stream->side)
		err = gb_cu.cuStreamCreate(&side_stream->side, CU_STREAM_NON_BLOCKING);
	if (!err)
		err = follow(side_stream, side_stream->side, stream);
	side_stream->loose |= !err;
	return err;
}

CUresult gb_side_stream_await(const struct gb_side_stream *side_stream, CUstream stream)
{
	return side_stream->loose ? follow(side_stream, stream, side_stream->side) : CUDA_SUCCESS;
}

CUresult gb_side_stream_join(struct gb_side_stream *side_stream, CUstream stream)
{
	CUresult err = gb_side_stream_await(side_stream, stream);

	side_stream->loose = err;
	return err;
}
