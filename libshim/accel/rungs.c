#include "accel/rungs.h"

#include "accel/attention.h"

static bool is_experts(const struct gb_operand *operand)
{
	return operand->weight && operand->weight->tensor->role == GB_ROLE_EXPERTS;
}

const struct gb_operand *gb_first_on(const struct gb_binding *binding, enum gb_path path)
{
	gb_for_each_operand(operand, binding)
		if (operand->path == path)
			return operand;
	return NULL;
}

bool gb_names_paged(const struct gb_binding *binding)
{
	gb_for_each_operand(operand, binding)
		if (operand->weight && operand->weight->paged)
			return true;
	return false;
}

static bool ids_fit(const struct gb_ids *ids)
{
	return (size_t)ids->tokens * ids->per_token <= GB_MAX_IDS &&
	       gb_ids_size(ids) <= (size_t)GB_IDS_SPAN * sizeof(u32);
}

static const struct gb_group *group_of(const struct gb_binding *binding)
{
	gb_for_each_operand(operand, binding)
		if (is_experts(operand))
			return operand->weight->group;
	return NULL;
}

/* A fused kernel may index by expert what the graph reads in a way that is not understood. */
static bool may_be_per_expert(const struct gb_operand *operand, const struct gb_group *group)
{
	const struct gb_use *use = operand->use;
	size_t experts = group->bank->experts;

	if (operand->weight && gb_is_per_expert(operand->weight->tensor))
		return true;
	return use && use->reading != GB_READ_WHOLE &&
	       (use->shape[0] == experts || use->shape[1] == experts || use->shape[2] == experts);
}

/* Whatever the kernel indexes by the ids must be where it will look with a slot's number. */
static bool plan_slots(struct gb_binding *binding)
{
	const struct gb_group *group = group_of(binding);
	unsigned int scales = 0;

	if (!group || !group->spilled || !binding->named_ids || !ids_fit(binding->ids))
		return false;
	gb_for_each_operand(operand, binding) {
		bool indexed = gb_is_indexed(binding, operand);

		if (indexed && operand->weight && operand->weight->group == group)
			operand->path = GB_SLOTTED;
		else if (indexed && operand->use->stride == sizeof(u32) &&
			 operand->use->experts == group->bank->experts && scales++ < GB_SCALES)
			operand->path = GB_SCALED;
		else if (indexed || may_be_per_expert(operand, group))
			return false;
	}
	binding->named_ids->path = GB_IDS;
	return true;
}

static bool plan_gather(struct gb_binding *binding, const struct gb_stage *stage)
{
	unsigned int count = 0;

	gb_for_each_operand(operand, binding) {
		if (is_experts(operand) && gb_is_indexed(binding, operand) &&
		    operand->use->experts <= GB_MAX_EXPERTS && count < stage->count &&
		    gb_stage_takes(stage, operand->weight)) {
			operand->path = GB_GATHERED;
			count++;
		}
	}
	return count;
}

/*
 * A kernel that is given a part of a tensor, or that reads a few experts, is better off in place
 * than waiting for all of it. On disk there is no such choice, and any row may start a part.
 */
static bool is_worth_staging(const struct gb_operand *operand)
{
	const struct gb_weight *weight = operand->weight;
	const struct gb_use *use = operand->use;

	if (operand->path != GB_STAYS || !weight || !use || use->reading > GB_READ_WHOLE)
		return false;
	if (weight->paged)
		return use->row && (operand->word.value - weight->addr) % use->row == 0;
	return gb_is_dense(weight->tensor) && operand->word.value == weight->addr;
}

static void plan_staging(struct gb_binding *binding, const struct gb_stage *stage)
{
	unsigned int count = 0;

	/* The buffers for experts are shared out by one rule for each launch. */
	if (stage->kind == GB_STAGED_EXPERTS && gb_first_on(binding, GB_GATHERED))
		return;
	gb_for_each_operand(operand, binding) {
		if (is_worth_staging(operand) && count < stage->count &&
		    gb_stage_takes(stage, operand->weight)) {
			operand->path = GB_STAGED;
			count++;
		}
	}
}

bool gb_rung_plan(struct gb_binding *binding, enum gb_rung rung,
		  const struct gb_stage stages[GB_STAGED_KINDS])
{
	bool any = false;

	gb_for_each_operand(operand, binding)
		operand->path = GB_STAYS;
	if (rung == GB_RUNG_IN_PLACE)
		return true;
	if (binding->unclear || (rung == GB_RUNG_SLOTS && !plan_slots(binding)) ||
	    (rung == GB_RUNG_GATHER && !plan_gather(binding, &stages[GB_STAGED_EXPERTS])))
		return false;
	for (int kind = 0; kind < GB_STAGED_KINDS; kind++)
		plan_staging(binding, &stages[kind]);
	if (binding->attention)
		gb_attention_plan(binding, &stages[GB_STAGED_EXPERTS]);

	gb_for_each_operand(operand, binding) {
		if (operand->weight && operand->weight->paged && operand->path == GB_STAYS)
			return false;
		any |= operand->path != GB_STAYS;
	}
	return any;
}
