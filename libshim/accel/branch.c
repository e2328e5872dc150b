#include "accel/branch.h"

#include "core/transfer.h"

static CUresult make_event(CUevent *event)
{
	return *event ? CUDA_SUCCESS : gb_cu.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
}

static CUresult start(struct gb_branch *branch)
{
	CUresult err = make_event(&branch->mark);

	for (int i = 0; !err && i < GB_STAGE_BUFFERS; i++)
		err = make_event(&branch->read[i]);
	if (!err && !branch->side)
		err = gb_cu.cuStreamCreate(&branch->side, CU_STREAM_NON_BLOCKING);
	return err;
}

void gb_branch_stop(struct gb_branch *branch, bool alive)
{
	for (int i = 0; alive && i < GB_STAGE_BUFFERS; i++)
		if (branch->read[i])
			gb_cu.cuEventDestroy_v2(branch->read[i]);
	if (alive && branch->mark)
		gb_cu.cuEventDestroy_v2(branch->mark);
	if (alive && branch->side)
		gb_cu.cuStreamDestroy_v2(branch->side);
	*branch = (struct gb_branch){ 0 };
}

void gb_branch_reset(struct gb_branch *branch)
{
	branch->caught_up = false;
	branch->next = branch->filled = branch->recorded = 0;
}

static CUresult follow(const struct gb_branch *branch, CUstream stream, CUstream leader)
{
	CUresult err = gb_cu.cuEventRecord(branch->mark, leader);

	return err ? err : gb_cu.cuStreamWaitEvent(stream, branch->mark, 0);
}

CUresult gb_branch_copy(struct gb_branch *branch, CUstream stream, CUdeviceptr dst, CUdeviceptr src,
			size_t size)
{
	unsigned int buffer = branch->next;
	CUresult err = start(branch), joined;

	if (!err && !branch->caught_up)
		err = follow(branch, branch->side, stream);
	if (err)
		return err;
	branch->caught_up = true;
	branch->next = (buffer + 1) % GB_STAGE_BUFFERS;
	branch->filled |= 1U << buffer;

	if (branch->recorded & 1U << buffer)
		err = gb_cu.cuStreamWaitEvent(branch->side, branch->read[buffer], 0);
	if (!err)
		err = gb_transfer_fetch(dst, src, size, branch->side);

	/* After a failure too: a capture cannot end while a branch is loose. */
	joined = follow(branch, stream, branch->side);
	return err ? err : joined;
}

void gb_branch_release(struct gb_branch *branch, CUstream stream)
{
	for (unsigned int i = 0; i < GB_STAGE_BUFFERS; i++) {
		if (!(branch->filled & 1U << i))
			continue;
		if (gb_cu.cuEventRecord(branch->read[i], stream))
			branch->caught_up = false;
		else
			branch->recorded |= 1U << i;
	}
	branch->filled = 0;
}
