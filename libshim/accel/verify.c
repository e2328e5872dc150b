#include "accel/verify.h"

#include "balance/state.h"
#include "base/shim.h"

#define FIRST_SIZE (2 * MiB)
/* The arena holds its findings in this many bytes, and then the two sets. */
#define HEAD 256

size_t gb_verify_size(const struct gb_verify *verify)
{
	return gb_options.accel == GB_ACCEL_VERIFY ? max_size(verify->wanted, FIRST_SIZE) : 0;
}

bool gb_verify_takes(const struct gb_device *dev, struct gb_verify *verify,
		     const struct gb_binding *binding)
{
	size_t size;

	if (!gb_clones_find(&verify->clones, binding))
		return false;
	size = HEAD + 2 * verify->clones.size;
	if (size <= verify->arena.size)
		return true;
	if (size > verify->wanted) {
		verify->wanted = size;
		gb_rebalance_soon(dev);
	}
	return false;
}

/* Sets one of the findings if the sets differ between these offsets. */
static CUresult compare(const struct gb_verify *verify, const struct gb_helpers *helpers,
			CUstream stream, size_t from, size_t to, u32 *finding)
{
	CUdeviceptr a = verify->arena.base + HEAD + from;
	struct gb_compare args = { (const u32 *)a, (const u32 *)(a + verify->clones.size),
				   (to - from) / sizeof(u32), finding };

	return gb_helper_launch(helpers, GB_COMPARE, stream, &args);
}

CUresult gb_verify(const struct gb_verify *verify, const struct gb_helpers *helpers,
		   const struct gb_binding *binding)
{
	const struct gb_clones *clones = &verify->clones;
	CUstream stream = binding->call.launch->config.hStream;
	CUdeviceptr a = verify->arena.base + HEAD, b = a + clones->size;
	struct gb_findings *found = (struct gb_findings *)verify->arena.base;
	struct gb_tally tally = { found, helpers->counting };
	struct gb_binding in_place = *binding;
	CUresult err;

	gb_for_each_operand(operand, &in_place)
		operand->copy = 0;
	err = gb_cu.cuMemsetD8Async(verify->arena.base, 0, HEAD, stream);
	if (!err)
		err = gb_clones_fill(clones, helpers, stream, a);
	/* The second set comes from the first, as other streams may be writing the program's. */
	if (!err)
		err = gb_helper_copy(helpers, stream, b, a, clones->size);
	if (!err)
		err = gb_clones_launch(clones, &in_place, stream, a);
	if (!err)
		err = compare(verify, helpers, stream, 0, clones->tensors_size,
			      &found->wrote_tensors);
	if (!err)
		err = gb_clones_launch(clones, binding, stream, b);
	if (!err)
		err = compare(verify, helpers, stream, 0, clones->tensors_size,
			      &found->tensors_differ);
	if (!err)
		err = compare(verify, helpers, stream, clones->tensors_size, clones->size,
			      &found->pools_differ);
	return err ? err : gb_helper_launch(helpers, GB_TALLY, stream, &tally);
}
