/* Times a tier, so that tiers can be put in order. */
#include "tiers/tier.h"

/* The fastest counts: the first copy wakes the link from its power-saving state. */
#define ROUNDS 4

static CUresult time_copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream,
			  float *milliseconds)
{
	CUevent start = NULL, end = NULL;
	CUresult err, drained;

	err = gb_cu.cuEventCreate(&start, 0);
	if (!err)
		err = gb_cu.cuEventCreate(&end, 0);
	if (!err)
		err = gb_cu.cuEventRecord(start, stream);
	if (!err)
		err = gb_cu.cuMemcpyDtoDAsync_v2(dst, src, size, stream);
	if (!err)
		err = gb_cu.cuEventRecord(end, stream);
	/* After a failure too: the range is about to be unmapped. */
	drained = gb_cu.cuStreamSynchronize(stream);
	if (!err)
		err = drained ? drained : gb_cu.cuEventElapsedTime(milliseconds, start, end);
	if (end)
		gb_cu.cuEventDestroy_v2(end);
	if (start)
		gb_cu.cuEventDestroy_v2(start);
	return err;
}

static CUresult measure(CUdeviceptr addr, size_t half, void *data)
{
	size_t *speed = data;
	float milliseconds;
	CUstream stream;
	CUresult err = gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);

	if (err)
		return err;
	for (int round = 0; !err && round < ROUNDS; round++) {
		err = time_copy(addr, addr + half, half, stream, &milliseconds);
		if (!err && milliseconds > 0)
			*speed = max_size(*speed, (size_t)((double)half * 1000 / milliseconds));
	}
	gb_cu.cuStreamDestroy_v2(stream);
	return err;
}

CUresult gb_tier_speed(struct gb_backing sample, size_t *speed)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	CUresult err;

	*speed = 0;
	err = gb_beside_vram(sample, false, measure, speed);
	gb_restore_capture_mode(mode);
	return err;
}
