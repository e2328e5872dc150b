#include "accel/branch.h"

void gb_branch_stop(struct gb_branch *branch, bool alive)
{
	for (int i = 0; alive && i < GB_STAGE_BUFFERS; i++)
		if (branch->read[i])
			gb_cu.cuEventDestroy_v2(branch->read[i]);
	gb_side_stream_stop(&branch->side_stream, alive);
	*branch = (struct gb_branch){ 0 };
}

void gb_branch_reset(struct gb_branch *branch)
{
	branch->caught_up = branch->side_stream.loose = false;
	branch->copies = branch->filled = branch->recorded = 0;
}

CUresult gb_branch_use(struct gb_branch *branch, unsigned int buffer)
{
	CUresult err = CUDA_SUCCESS;

	if (!branch->read[buffer])
		err = gb_cu.cuEventCreate(&branch->read[buffer], CU_EVENT_DISABLE_TIMING);
	if (err)
		return err;
	branch->copies++;
	branch->filled |= 1U << buffer;
	return CUDA_SUCCESS;
}

CUresult gb_branch_claim(struct gb_branch *branch, CUstream stream, unsigned int buffer)
{
	CUresult err = gb_branch_use(branch, buffer);

	if (!err && !branch->caught_up)
		err = gb_side_stream_fork(&branch->side_stream, stream);
	if (err)
		return err;
	branch->caught_up = branch->side_stream.loose = true;
	if (branch->recorded & 1U << buffer)
		err = gb_cu.cuStreamWaitEvent(branch->side_stream.side, branch->read[buffer], 0);
	return err;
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
