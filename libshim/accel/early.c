/*
 * A model's first step goes through its layers as they arrive, and each launch waits only for the
 * tensors that it names. Wherever that is unclear it waits for more: for the models that its step
 * uses, or outside a step for all.
 */
#include "accel/early.h"

#include "accel/step.h"
#include "budget/accounts.h"
#include "cuda/captures.h"
#include "memory/late.h"

/* Under gb_core_lock. The fast path's own are not there before it has started. */
static struct gb_signatures signatures;

static bool is_used(const struct gb_region *region, const struct gb_step *step)
{
	for (size_t i = 0; i < step->use_count; i++)
		if (gb_range_has(region->range, step->uses[i].weight.start))
			return true;
	return false;
}

/* Kernels read a little past the end. */
static struct gb_range reach_of(const struct gb_region *region, CUdeviceptr addr)
{
	const struct gb_tensor *tensor = gb_tensor_at(region->layout, addr - region->range.start);

	if (!tensor)
		return region->range;
	return (struct gb_range){ region->range.start + tensor->offset, tensor->size + GB_OVERRUN };
}

static CUresult await_named(struct gb_region *region, const struct gb_call *call, bool *early)
{
	CUresult err = CUDA_SUCCESS;
	bool named = false;

	gb_for_each_word(word, call) {
		if (err || !gb_range_has(region->range, word.value))
			continue;
		named = true;
		err = gb_late_await(region, reach_of(region, word.value));
	}
	*early |= named && region->backlog;
	return err;
}

/*
 * After its first step a model lacks only what that did not use, and is to have the fast path. A
 * graph would run in place for good, and weights on disk cannot be read so at all.
 */
static bool may_run_early(const struct gb_region *region, const struct gb_step *step)
{
	return region->first_step == step->serial && !gb_any_capture_open() &&
	       !gb_accounts.disk.now;
}

/* A step lists only what the engine has declared to be weights. */
static CUresult await_in(struct gb_region *region, const struct gb_step *step,
			 const struct gb_call *call, bool *early)
{
	if (step && region->trust == GB_TRUST_WEIGHTS) {
		if (!is_used(region, step))
			return CUDA_SUCCESS;
		if (!region->first_step)
			region->first_step = step->serial;
		if (call && may_run_early(region, step))
			return await_named(region, call, early);
	}
	return gb_late_await(region, region->range);
}

CUresult gb_await_weights(const struct gb_launch *launch, bool *early)
{
	CUresult err = CUDA_SUCCESS;
	const struct gb_step *step;
	struct gb_call call;
	bool readable;

	if (!gb_any_late())
		return err;
	gb_gate_enter();
	step = gb_step_current();
	gb_gate_leave();

	gb_lock(&gb_core_lock);
	readable = launch && step && gb_signatures_available() &&
		   gb_call_read(&call, &signatures, launch);
	gb_for_each_late_region(region) {
		if (!err)
			err = await_in(region, step, readable ? &call : NULL, early);
	}
	if (!gb_late_regions)
		gb_signatures_clear(&signatures);
	gb_unlock(&gb_core_lock);
	return err;
}
