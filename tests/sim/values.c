/* Work that writes a word of the host's memory, or waits for it. Like a host function, it may
 * block. */
#include <sched.h>

#include "sim/stream.h"

static void write_word(uint32_t *word, uint32_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static void await_word(uint32_t *word, uint32_t value)
{
	while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value)
		sched_yield();
}

static bool is_known(const CUstreamBatchMemOpParams *op)
{
	if (op->waitValue.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32)
		return op->waitValue.flags == CU_STREAM_WAIT_VALUE_EQ;
	return op->writeValue.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32;
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned int count, CUstreamBatchMemOpParams *ops,
			       unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);
	CUresult err = flags ? CUDA_ERROR_INVALID_VALUE : sim_stream_use(&stream);

	for (unsigned int i = 0; !err && i < count; i++)
		err = is_known(&ops[i]) ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
	for (unsigned int i = 0; !err && i < count; i++) {
		bool waits = ops[i].waitValue.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32;
		struct sim_host_call call = { .data = (void *)ops[i].waitValue.address,
					      .on_word = waits ? await_word : write_word,
					      .value = (uint32_t)ops[i].waitValue.value64 };

		sim_submit(stream, sim_run_host_call, sim_duplicate(&call, sizeof(call)),
			   sizeof(call));
	}
	return err;
}
