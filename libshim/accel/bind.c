#include "accel/bind.h"

static struct gb_operand *add(struct gb_binding *binding, struct gb_operand operand)
{
	if (binding->count == GB_MAX_OPERANDS) {
		binding->unclear = true;
		return NULL;
	}
	binding->operands[binding->count] = operand;
	return &binding->operands[binding->count++];
}

/* A kernel that is given a weight may write it, unless the step says that nothing does. */
static void bind_weight(struct gb_binding *binding, const struct gb_word *word,
			struct gb_model *models)
{
	struct gb_weight *weight = gb_weight_named(models, word->value, word->alone);
	const struct gb_use *use = gb_step_use(binding->step, weight ? weight->addr : word->value);

	if (weight && use && use->weight.size != weight->tensor->size)
		use = NULL;
	if (!weight && !use)
		return;
	binding->spilled |= weight && weight->spilled;
	binding->writes |= gb_may_be_copied(weight) && (!use || use->reading == GB_WRITTEN);
	add(binding, (struct gb_operand){ .word = *word, .weight = weight, .use = use });
}

/* Scratch addresses repeat from layer to layer, so ids are known only through their weights. */
static const struct gb_ids *ids_of_experts(const struct gb_binding *binding)
{
	const struct gb_ids *ids = NULL;

	gb_for_each_operand(operand, binding) {
		if (!operand->use || operand->use->reading != GB_READ_BY_IDS)
			continue;
		if (ids && ids->name != operand->use->ids.name)
			return NULL;
		ids = &operand->use->ids;
	}
	return ids;
}

/* Of two words with their address, one is something else that has taken their place. */
static void bind_ids(struct gb_binding *binding)
{
	struct gb_word found = { 0 };

	gb_for_each_word(word, &binding->call) {
		if (word.value != binding->ids->addr)
			continue;
		if (found.value)
			return;
		found = word;
	}
	if (found.value)
		binding->named_ids = add(binding, (struct gb_operand){ .word = found });
}

bool gb_binding_names(const struct gb_binding *binding, CUdeviceptr addr)
{
	gb_for_each_word(word, &binding->call)
		if (word.value == addr)
			return true;
	return false;
}

/*
 * The kernel that stores a token's keys is given the very address at which attention reads them,
 * and its write to a copy would be lost. Only attention is given the queries and the mask too.
 */
static bool computes(const struct gb_binding *binding, const struct gb_attention *attention)
{
	return gb_binding_names(binding, attention->mask) &&
	       gb_binding_names(binding, attention->queries.range.start);
}

static bool same_extent(const struct gb_cells *a, const struct gb_cells *b)
{
	return a->addr != b->addr ||
	       (a->used == b->used && a->stride == b->stride && a->sequences == b->sequences);
}

/* Layers can share their keys. If two that fit the launch read different cells, it is neither. */
static const struct gb_attention *attention_of(const struct gb_binding *binding)
{
	const struct gb_step *step = binding->step;
	const struct gb_attention *found = NULL;

	gb_for_each_word(word, &binding->call) {
		for (size_t i = 0; i < step->attention_count; i++) {
			const struct gb_attention *one = &step->attentions[i];

			if ((word.value != one->cells[0].addr &&
			     word.value != one->cells[1].addr) ||
			    one == found || !computes(binding, one))
				continue;
			if (found && (!same_extent(&found->cells[0], &one->cells[0]) ||
				      !same_extent(&found->cells[1], &one->cells[1])))
				return NULL;
			found = found ? found : one;
		}
	}
	return found;
}

/* With latent attention the values are a part of the keys, so both words are bound to the keys. */
static void bind_cells(struct gb_binding *binding)
{
	const struct gb_cells *keys = binding->attention->cells, *values = keys + 1;

	if (keys->addr == values->addr &&
	    (values->used > keys->used || values->sequences != keys->sequences ||
	     (keys->sequences > 1 && values->stride != keys->stride))) {
		binding->unclear = true;
		return;
	}
	gb_for_each_word(word, &binding->call)
		if (word.value == keys->addr || word.value == values->addr)
			add(binding, (struct gb_operand){
					     .word = word,
					     .cells = word.value == keys->addr ? keys : values });
}

void gb_bind(struct gb_binding *binding, const struct gb_call *call, struct gb_model *models)
{
	*binding = (struct gb_binding){ .call = *call, .step = gb_step_current() };
	gb_for_each_word(word, call)
		bind_weight(binding, &word, models);
	binding->ids = ids_of_experts(binding);
	if (binding->ids)
		bind_ids(binding);
	if (binding->step && !binding->spilled)
		binding->attention = attention_of(binding);
	if (binding->attention)
		bind_cells(binding);
	if (binding->spilled || binding->attention)
		binding->unclear |= !gb_call_can_launch(call);
}

const struct gb_operand *gb_operand_at(const struct gb_binding *binding, const struct gb_word *word)
{
	gb_for_each_operand(operand, binding)
		if (gb_same_place(&operand->word, word))
			return operand;
	return NULL;
}

bool gb_is_indexed(const struct gb_binding *binding, const struct gb_operand *operand)
{
	const struct gb_use *use = operand->use;
	const struct gb_tensor *tensor = operand->weight ? operand->weight->tensor : NULL;

	if (!binding->ids || !use || use->reading != GB_READ_BY_IDS ||
	    operand->word.value != use->weight.start)
		return false;
	return !tensor || !gb_is_per_expert(tensor) ||
	       (tensor->experts == use->experts && tensor->stride == use->stride);
}

static CUdeviceptr to_copy(const struct gb_word *word, const void *binding)
{
	const struct gb_operand *operand = gb_operand_at(binding, word);

	return operand && operand->copy ? operand->copy : word->value;
}

CUresult gb_binding_launch(const struct gb_binding *binding, bool may_start_early)
{
	return gb_call_launch(&binding->call,
			      (struct gb_variant){ binding->call.launch->config.hStream, to_copy,
						   binding, may_start_early });
}
