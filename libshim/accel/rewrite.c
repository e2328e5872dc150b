/* Binds each launch, finds the highest rung that it is allowed, and takes that. */
#include <string.h>

#include "accel/accel.h"
#include "accel/attention.h"
#include "accel/experts/guess.h"
#include "accel/state.h"
#include "balance/holdings.h"
#include "balance/state.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "budget/gate.h"

/* The fast path has failed once it could not serve this many launches, and one in so many. */
#define LEAST_UNSERVED 16
#define UNSERVED_SHARE 5

static bool has_slots(struct gb_accel *accel, const struct gb_binding *binding)
{
	if (accel->experts_foreign && !accel->cache_wanted)
		gb_rebalance_soon(accel->dev);
	accel->cache_wanted = true;
	return gb_cache_promise(accel->dev, gb_first_on(binding, GB_SLOTTED)->weight->group->bank,
				binding->ids);
}

/* Leaves the binding planned for it. Sets @demoted if the kernel has failed on a higher one. */
static enum gb_rung highest_rung(struct gb_accel *accel, struct gb_binding *binding, bool *demoted)
{
	struct gb_workshop shop = { &accel->helpers, &accel->lane, accel->stages };
	enum gb_rung rung = accel->broken ? GB_RUNG_IN_PLACE : GB_RUNG_SLOTS;

	for (; rung != GB_RUNG_IN_PLACE; rung--) {
		enum gb_outcome outcome;

		if (!gb_rung_plan(binding, rung, accel->stages))
			continue;
		outcome = gb_probation_of(&accel->probation, &shop, binding, rung);
		*demoted |= outcome == GB_FAILED;
		if (outcome == GB_PASSED && (rung != GB_RUNG_SLOTS || has_slots(accel, binding)))
			return rung;
	}
	gb_rung_plan(binding, rung, accel->stages);
	return rung;
}

static struct gb_staged_set staged_in(const struct gb_binding *binding, enum gb_staged kind)
{
	struct gb_staged_set set = { 0 };
	unsigned int count = 0;

	gb_for_each_operand(operand, binding)
		if ((operand->path == GB_STAGED || operand->path == GB_GATHERED) &&
		    gb_is_dense(operand->weight->tensor) == (kind == GB_STAGED_MATRICES))
			set.weights[count++] = operand->weight;
	return set;
}

static CUresult stage_whole(struct gb_accel *accel, const struct gb_turn *turn,
			    const struct gb_staged_set sets[], struct gb_operand *operand)
{
	struct gb_weight *weight = operand->weight;
	enum gb_staged kind = gb_is_dense(weight->tensor) ? GB_STAGED_MATRICES : GB_STAGED_EXPERTS;
	CUresult err = gb_stage_in(&accel->stages[kind], &accel->helpers, turn, &sets[kind], weight,
				   NULL, &operand->copy);

	operand->copy += operand->word.value - weight->addr;
	return err;
}

/* Gives each operand its copy. Sets @queued if that took any work on the GPU. */
static CUresult bring_in(struct gb_accel *accel, const struct gb_turn *turn,
			 struct gb_binding *binding, const struct gb_staged_set sets[],
			 bool *queued)
{
	struct gb_stage *experts = &accel->stages[GB_STAGED_EXPERTS];
	bool uses_buffers = sets[GB_STAGED_EXPERTS].weights[0] || binding->attention;
	CUresult err = CUDA_SUCCESS;

	if (uses_buffers)
		gb_buffers_needed(accel, turn);
	*queued = uses_buffers || sets[GB_STAGED_MATRICES].weights[0];
	if (gb_first_on(binding, GB_CELLS))
		err = gb_attention_in(experts, turn, binding);
	else if (gb_first_on(binding, GB_SLOTTED))
		err = gb_cache_in(&accel->helpers, turn, binding, &accel->latest, queued);
	else if (gb_first_on(binding, GB_GATHERED))
		err = gb_gather_in(&accel->helpers, experts, turn, binding,
				   &sets[GB_STAGED_EXPERTS]);
	gb_for_each_operand(operand, binding)
		if (!err && operand->path == GB_STAGED)
			err = stage_whole(accel, turn, sets, operand);
	return err;
}

/* False if the launch was not made on copies; nothing of the program's has been written then. */
static bool run_on_copies(struct gb_accel *accel, struct gb_binding *binding, bool verify)
{
	struct gb_staged_set sets[] = { staged_in(binding, GB_STAGED_MATRICES),
					staged_in(binding, GB_STAGED_EXPERTS) };
	struct gb_turn turn;
	CUresult err, staged;
	bool queued;

	if (gb_lane_enter(&accel->lane, binding->call.launch->config.hStream, &turn))
		return false;
	err = staged = bring_in(accel, &turn, binding, sets, &queued);
	if (!err && verify)
		err = gb_verify(&accel->verify, &accel->helpers, binding);
	else if (!err)
		err = gb_binding_launch(binding, !queued);

	gb_accel_break_on(accel, gb_lane_leave(&accel->lane, &turn));
	gb_for_each_stage(stage, accel) {
		if (!sets[stage->kind].weights[0])
			continue;
		if (!staged && !turn.capture && !accel->broken)
			gb_stage_ahead(stage, &accel->helpers, &accel->lane, turn.stream,
				       &sets[stage->kind]);
		else
			stage->behind = true;
	}
	return !err;
}

static void guess(struct gb_accel *accel, CUstream stream, struct gb_group *group,
		  const struct gb_floats *input)
{
	struct gb_turn turn;

	if (!gb_guess_is_due(group, input) || gb_lane_enter(&accel->lane, stream, &turn))
		return;
	gb_guess_routing(&accel->helpers, &turn, &accel->stages[GB_STAGED_EXPERTS].pace, group,
			 input);
	gb_accel_break_on(accel, gb_lane_leave(&accel->lane, &turn));
}

/* A router's launch, if it is given the router's input too: then that is known to be there. */
static void guess_if_routing(struct gb_accel *accel, const struct gb_binding *binding)
{
	gb_for_each_operand(operand, binding) {
		const struct gb_use *use = operand->use;

		if (use && operand->weight && operand->weight->routes &&
		    use->input.range.size >= use->row &&
		    gb_binding_names(binding, use->input.range.start)) {
			guess(accel, binding->call.launch->config.hStream, operand->weight->routes,
			      &use->input);
			return;
		}
	}
}

static bool leaves_spilled(const struct gb_binding *binding, bool only_experts)
{
	gb_for_each_operand(operand, binding)
		if (operand->path == GB_STAYS && operand->weight && operand->weight->spilled &&
		    (!only_experts || operand->weight->tensor->role == GB_ROLE_EXPERTS))
			return true;
	return false;
}

static void count_in_place(const struct gb_binding *binding)
{
	gb_stats.in_place++;
	gb_log_limited(20, GB_LOG_DEBUG, "reads spilled memory in place: %.200s",
		       binding->call.signature->name);
}

static void count_rung(struct gb_accel *accel, const struct gb_binding *binding, enum gb_rung rung)
{
	gb_log_limited(1, GB_LOG_INFO, "the fast path is in use");
	gb_stats.staged += rung == GB_RUNG_STAGE;
	gb_stats.gathered += rung == GB_RUNG_GATHER;
	gb_stats.cached += rung == GB_RUNG_SLOTS;
	if (leaves_spilled(binding, false))
		count_in_place(binding);
	accel->served++;
}

/* Only what is due to the engine counts. A lack of memory, or a failed call, may pass. */
static void count_unserved(struct gb_accel *accel, const struct gb_binding *binding,
			   const char *cause)
{
	if (++accel->unserved < LEAST_UNSERVED || accel->unserved * UNSERVED_SHARE < accel->served)
		return;
	gb_adapter->fails(cause);
	/* VRAM that was meant for the cache is better spent on resident experts. */
	if (leaves_spilled(binding, true) && !accel->experts_foreign) {
		accel->experts_foreign = true;
		gb_rebalance_soon(accel->dev);
	}
}

static enum gb_verdict serve(struct gb_accel *accel, struct gb_binding *binding)
{
	/* On disk there is no in-place result to compare with. */
	bool verify = gb_options.accel == GB_ACCEL_VERIFY && !gb_names_paged(binding);
	bool demoted = false;
	enum gb_rung rung = highest_rung(accel, binding, &demoted);

	/* Also one that stays in place beside the buffers, or they would come and go for ever. */
	if (binding->attention || leaves_spilled(binding, true))
		gb_buffers_needed(accel, NULL);
	/* A batch loses little by being gathered, but a token has every hit copied. */
	if (demoted && binding->spilled && (rung != GB_RUNG_GATHER || binding->ids->tokens == 1))
		count_unserved(accel, binding, "this engine's kernels have failed probation");
	/* Until there is room to verify it, the program gets what it would get anyway. */
	if (rung != GB_RUNG_IN_PLACE && verify &&
	    (binding->step->rehearsal || !gb_verify_takes(accel->dev, &accel->verify, binding)))
		return GB_RUN_IN_PLACE;
	if (rung != GB_RUNG_IN_PLACE && run_on_copies(accel, binding, verify)) {
		count_rung(accel, binding, rung);
		return verify ? GB_RUN_IN_PLACE : GB_LAUNCHED;
	}
	if (!binding->step || !binding->step->rehearsal)
		count_in_place(binding);
	return GB_RUN_IN_PLACE;
}

static enum gb_verdict judge(struct gb_accel *accel, const struct gb_call *call)
{
	struct gb_binding *binding = &accel->binding;

	gb_bind(binding, call, accel->models);
	if (binding->writes) {
		if (binding->spilled)
			count_in_place(binding);
		/* The name only tells a product from a kernel that is meant to write weights. */
		if (binding->spilled && strstr(call->signature->name, gb_adapter->product))
			count_unserved(accel, binding, "this engine's graphs are not recognised");
		return GB_RUN_AND_REPORT;
	}
	if (!accel->broken)
		guess_if_routing(accel, binding);
	if (binding->spilled || gb_attention_is_far(binding))
		return serve(accel, binding);
	return GB_RUN_IN_PLACE;
}

enum gb_verdict gb_accel_launch(const struct gb_launch *launch)
{
	struct gb_accel *accel = gb_accel_lock_current();
	/* A launch whose parameters cannot be read may write anything. */
	enum gb_verdict verdict = GB_RUN_AND_REPORT;
	struct gb_call call;

	if (!accel)
		return GB_RUN_IN_PLACE;
	if (gb_call_read(&call, &accel->signatures, launch))
		verdict = judge(accel, &call);
	gb_unlock(&accel->lock);
	return verdict;
}

/* Freeing pinned RAM waits for the whole GPU, so it is done in a pause. */
void gb_accel_rest(void)
{
	if (!gb_trial_has_ram || !atomic_exchange(&gb_trial_has_ram, false))
		return;
	gb_lock(&gb_core_lock);
	gb_for_each_accel(accel) {
		struct gb_garbage *ram;

		gb_lock(&accel->lock);
		ram = gb_trial_give_up_ram(&accel->probation.trial);
		gb_unlock(&accel->lock);
		if (ram && gb_discard(accel->dev, ram, NULL, GB_IF_CONVENIENT))
			ram->release(ram, true);
	}
	gb_unlock(&gb_core_lock);
}
