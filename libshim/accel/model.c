#include "accel/model.h"

#include <limits.h>
#include <stdlib.h>

#include "disk/pager.h"
#include "memory/extent.h"

/* Enough for most models' experts per token. A launch that needs more asks for them. */
#define FIRST_FLOOR 8
/* The copy engine takes less time for an end smaller than this than a launch would. */
#define LEAST_END (256 * KiB)

static void join_group(struct gb_model *model, struct gb_weight *weight)
{
	struct gb_group *group = model->weights[weight->tensor->group].group;

	if (!group)
		group = &model->groups[model->group_count++];
	if (group->count == GB_MAX_MEMBERS)
		return;
	weight->group = group;
	weight->member = group->count;
	group->members[group->count++] = weight;
	if (!group->lead && weight->tensor->role == GB_ROLE_EXPERTS)
		group->lead = weight;
}

static bool same_shape(const struct gb_bank *bank, const struct gb_group *group)
{
	if (bank->count != group->count || bank->experts != group->lead->tensor->experts)
		return false;
	for (unsigned int m = 0; m < group->count; m++)
		if (bank->strides[m] != group->members[m]->tensor->stride)
			return false;
	return true;
}

static struct gb_bank *bank_for(struct gb_model *model, const struct gb_group *group)
{
	struct gb_bank *fresh = &model->banks[model->bank_count];

	gb_for_each_bank(bank, model)
		if (same_shape(bank, group))
			return bank;

	model->bank_count++;
	fresh->count = group->count;
	fresh->experts = group->lead->tensor->experts;
	fresh->floor = (unsigned int)min_size(fresh->experts, FIRST_FLOOR);
	fresh->limit = INT_MAX;
	for (unsigned int m = 0; m < group->count; m++)
		fresh->strides[m] = group->members[m]->tensor->stride;
	return fresh;
}

static void join_bank(struct gb_model *model, struct gb_group *group)
{
	struct gb_bank *bank = bank_for(model, group);

	group->bank = bank;
	group->first = bank->entries;
	bank->entries += bank->experts;

	/* The engine's kernels compute an offset, in blocks, as a 32-bit integer. */
	for (unsigned int m = 0; m < group->count; m++) {
		const struct gb_tensor *tensor = group->members[m]->tensor;

		bank->limit = min_size(bank->limit, INT_MAX / (tensor->stride / tensor->unit + 1));
	}
}

static void index_weights(struct gb_model *model)
{
	const struct gb_region *region = model->region;

	for (size_t i = 0; i < model->count; i++) {
		const struct gb_tensor *tensor = &region->layout->tensors[i];
		struct gb_weight *weight = &model->weights[i];

		weight->model = model;
		weight->tensor = tensor;
		weight->addr = region->range.start + tensor->offset;
		weight->span =
			min_size(tensor->size + GB_TAIL, region->range.size - tensor->offset);
		if (gb_is_per_expert(tensor) && tensor->stride && tensor->experts <= GB_MAX_EXPERTS)
			join_group(model, weight);
	}

	/* Biases whose matrices are in another buffer have nothing to be cached with. */
	gb_for_each_weight(weight, model)
		if (weight->group && !weight->group->lead)
			weight->group = NULL;
}

static unsigned int layer_of(const struct gb_group *group)
{
	return group->lead->tensor->layer;
}

static void find_router(struct gb_model *model, struct gb_group *group)
{
	gb_for_each_weight(weight, model) {
		if (weight->tensor->router && weight->tensor->layer == layer_of(group) &&
		    weight->tensor->experts == group->bank->experts && !weight->routes) {
			weight->routes = group;
			group->router = weight;
			return;
		}
	}
}

/* Tensors need not be in the order of their layers. */
static void find_next(struct gb_model *model, struct gb_group *group)
{
	gb_for_each_group(other, model)
		if (other->router && layer_of(other) > layer_of(group) &&
		    other->router->tensor->stride == group->router->tensor->stride &&
		    (!group->next || layer_of(other) < layer_of(group->next)))
			group->next = other;
	if (group->next)
		group->next->bank->guessed = true;
}

struct gb_model *gb_model_new(const struct gb_region *region)
{
	struct gb_model *model = calloc(1, sizeof(*model));

	if (!model)
		return NULL;
	model->region = region;
	model->count = region->layout->count;
	model->weights = calloc(model->count + 1, sizeof(*model->weights));
	model->groups = calloc(model->count + 1, sizeof(*model->groups));
	if (!model->weights || !model->groups)
		goto fail;
	index_weights(model);

	model->banks = calloc(model->group_count + 1, sizeof(*model->banks));
	if (!model->banks)
		goto fail;
	gb_for_each_group(group, model) {
		if (group->lead) {
			join_bank(model, group);
			find_router(model, group);
		}
	}
	gb_for_each_group(group, model)
		if (group->router)
			find_next(model, group);
	gb_model_locate(model);
	return model;

fail:
	gb_model_free(model);
	return NULL;
}

void gb_model_free(struct gb_model *model)
{
	for (size_t i = 0; i < model->bank_count; i++)
		gb_bank_release(&model->banks[i]);
	gb_arena_release(&model->tables);
	free(model->banks);
	free(model->groups);
	free(model->weights);
	free(model);
}

static struct gb_range far_part(const struct gb_weight *weight)
{
	struct gb_range part =
		gb_region_spilled_part(weight->model->region, weight->tensor->offset, weight->span);
	CUdeviceptr start = part.start, end = part.start + part.size;

	if (start - weight->addr < LEAST_END)
		start = weight->addr;
	if (weight->addr + weight->span - end < LEAST_END)
		end = weight->addr + weight->span;
	return (struct gb_range){ start, end - start };
}

bool gb_model_locate(struct gb_model *model)
{
	bool moved = false;

	gb_for_each_group(group, model)
		group->spilled = group->paged = false;
	gb_for_each_bank(bank, model)
		bank->spilled = 0;
	model->paged_matrices = 0;

	gb_for_each_weight(weight, model) {
		const struct gb_tensor *tensor = weight->tensor;
		struct gb_group *group = weight->group;
		struct gb_range was = weight->far;

		weight->paged =
			gb_region_on_disk(model->region, tensor->offset, tensor->size + GB_OVERRUN);
		weight->spilled = weight->paged ||
				  gb_region_spilled(model->region, tensor->offset, tensor->size);
		weight->far = far_part(weight);
		moved |= weight->far.start != was.start || weight->far.size != was.size;
		if (weight->paged && group)
			group->paged = true;
		if (weight->paged && gb_is_dense(tensor))
			model->paged_matrices += tensor->size;
		if (weight->spilled && group && !group->spilled) {
			group->spilled = true;
			group->bank->spilled += group->bank->experts;
		}
	}
	return moved;
}

struct gb_paging gb_model_paging(const struct gb_model *model)
{
	const struct gb_pager *pager = model->region->pager;

	return pager ? gb_pager_paging(pager) : (struct gb_paging){ 0 };
}

struct gb_filling gb_group_filling(const struct gb_group *group)
{
	const struct gb_bank *bank = group->bank;
	struct gb_filling filling = { .head = bank->table.head,
				      .first = group->first,
				      .experts = bank->experts,
				      .slot_tiles = gb_bank_slot_tiles(bank) };

	if (group->paged)
		filling.paging = gb_model_paging(group->lead->model);
	for (unsigned int m = 0; m < group->count; m++)
		filling.members[m] =
			(struct gb_copy){ (u8 *)bank->arenas[m].base,
					  (const u8 *)group->members[m]->addr, bank->strides[m] };
	return filling;
}

struct gb_weight *gb_weight_at(struct gb_model *list, CUdeviceptr addr)
{
	gb_for_each_model(model, list) {
		const struct gb_region *region = model->region;
		const struct gb_tensor *tensor;

		if (addr - region->range.start >= region->size)
			continue;
		tensor = gb_tensor_at(region->layout, addr - region->range.start);
		return tensor ? &model->weights[tensor - region->layout->tensors] : NULL;
	}
	return NULL;
}

struct gb_weight *gb_weight_named(struct gb_model *list, CUdeviceptr word, bool alone)
{
	struct gb_weight *weight = gb_weight_at(list, word);

	return weight && gb_word_names(weight->tensor, word - weight->addr, alone) ? weight : NULL;
}
