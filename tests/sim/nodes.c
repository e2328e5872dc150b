/* A stream's wait for a word of the host's memory, and the nodes that a program can ask about. */
#include <sched.h>

#include "sim/stream.h"

/* Like any host function, it may block. */
static void await_zero(void *word)
{
	while (__atomic_load_n((uint32_t *)word, __ATOMIC_ACQUIRE))
		sched_yield();
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr addr, uint32_t value,
				unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_host_call call = { await_zero, (void *)addr };
	CUresult err = value || flags != CU_STREAM_WAIT_VALUE_EQ ? CUDA_ERROR_NOT_SUPPORTED :
								   sim_stream_use(&stream);

	if (!err)
		sim_submit(stream, sim_run_host_call, sim_duplicate(&call, sizeof(call)),
			   sizeof(call));
	return err;
}

/* The word that @node waits for, or NULL. */
static void *awaited_by(CUgraphNode node)
{
	const struct sim_work *work = (const struct sim_work *)node;
	const struct sim_host_call *call = work->data;

	return work->run == sim_run_host_call && call->fn == await_zero ? call->data : NULL;
}

/* All other work passes for a kernel. */
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
	SIM_ENTER(SIM_INFALLIBLE);

	*type = awaited_by(node) ? CU_GRAPH_NODE_TYPE_BATCH_MEM_OP : CU_GRAPH_NODE_TYPE_KERNEL;
	return CUDA_SUCCESS;
}

CUresult cuGraphBatchMemOpNodeGetParams(CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
	static _Thread_local CUstreamBatchMemOpParams wait;
	SIM_ENTER(SIM_INFALLIBLE);

	wait.waitValue.address = (CUdeviceptr)awaited_by(node);
	*params = (CUDA_BATCH_MEM_OP_NODE_PARAMS){ .count = 1, .paramArray = &wait };
	return wait.waitValue.address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
