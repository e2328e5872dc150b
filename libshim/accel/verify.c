#include "accel/verify.h"

#include "base/shim.h"
#include "core/rebalance.h"

#define FIRST_SIZE (2 * MiB)
#define ALIGNMENT 256

/* The arena holds a flag, then for each run its result and its partial sums. */
static size_t run_size(const struct gb_matmul *op)
{
	return round_up(op->dst_size, ALIGNMENT) + round_up(op->partial_size, ALIGNMENT);
}

static size_t total_size(const struct gb_matmul *op)
{
	return ALIGNMENT + 2 * run_size(op);
}

size_t gb_verify_size(const struct gb_verify *verify)
{
	return gb_options.accel == GB_ACCEL_VERIFY ? max_size(verify->wanted, FIRST_SIZE) : 0;
}

bool gb_verify_takes(struct gb_verify *verify, const struct gb_matmul *op)
{
	if (total_size(op) <= verify->arena.size)
		return true;
	if (total_size(op) > verify->wanted) {
		verify->wanted = total_size(op);
		gb_settle_soon();
	}
	return false;
}

static CUresult run_into(struct gb_matmul op, CUdeviceptr buffer)
{
	op.ptr[GB_OP_DST] = buffer;
	if (op.ptr[GB_OP_PARTIAL])
		op.ptr[GB_OP_PARTIAL] = buffer + round_up(op.dst_size, ALIGNMENT);
	return gb_matmul_launch(&op);
}

CUresult gb_verify(const struct gb_verify *verify, const struct gb_helpers *helpers,
		   const struct gb_matmul *in_place, const struct gb_matmul *accelerated)
{
	CUstream stream = in_place->launch->config.hStream;
	CUdeviceptr a = verify->arena.base + ALIGNMENT, b = a + run_size(in_place);
	struct gb_compare compare = { (const u32 *)a, (const u32 *)b,
				      run_size(in_place) / sizeof(u32), (u32 *)verify->arena.base,
				      helpers->counting };
	CUresult err;

	/* A kernel need not write all of its buffers. */
	err = gb_cu.cuMemsetD8Async(verify->arena.base, 0, total_size(in_place), stream);
	if (!err)
		err = run_into(*in_place, a);
	if (!err)
		err = run_into(*accelerated, b);
	if (!err)
		err = gb_helper_launch(helpers, GB_COMPARE, stream, &compare);
	return err ? err : gb_helper_launch(helpers, GB_TALLY, stream, &compare);
}
