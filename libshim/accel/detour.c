#include "accel/detour.h"

void gb_detour_stop(struct gb_detour *detour, bool alive)
{
	if (alive && detour->mark)
		gb_cu.cuEventDestroy_v2(detour->mark);
	if (alive && detour->side)
		gb_cu.cuStreamDestroy_v2(detour->side);
	*detour = (struct gb_detour){ 0 };
}

static CUresult follow(const struct gb_detour *detour, CUstream stream, CUstream leader)
{
	CUresult err = gb_cu.cuEventRecord(detour->mark, leader);

	return err ? err : gb_cu.cuStreamWaitEvent(stream, detour->mark, 0);
}

CUresult gb_detour_fork(struct gb_detour *detour, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	if (!detour->mark)
		err = gb_cu.cuEventCreate(&detour->mark, CU_EVENT_DISABLE_TIMING);
	if (!err && !detour->side)
		err = gb_cu.cuStreamCreate(&detour->side, CU_STREAM_NON_BLOCKING);
	if (!err)
		err = follow(detour, detour->side, stream);
	detour->loose |= !err;
	return err;
}

CUresult gb_detour_join(struct gb_detour *detour, CUstream stream)
{
	CUresult err = detour->loose ? follow(detour, stream, detour->side) : CUDA_SUCCESS;

	detour->loose = err;
	return err;
}
