#include "accel/experts/cache.h"

#include "accel/experts/guess.h"
#include "accel/paged.h"
#include "balance/state.h"

/* Up to this many columns, a batch is taken for a few sequences decoding, and may evict. */
#define SMALL_BATCH 128
/* A launch with this many for each token is a warm-up, which uses every expert. */
#define MOST_PER_TOKEN 32

static unsigned int count_of(const struct gb_ids *ids)
{
	return ids->tokens * ids->per_token;
}

bool gb_cache_promise(const struct gb_device *dev, struct gb_bank *bank, const struct gb_ids *ids)
{
	/* Ids may repeat, but never name more experts than there are. */
	unsigned int needed = (unsigned int)min_size(count_of(ids), bank->experts);
	size_t usable = bank->slots - bank->spares;

	if (needed <= usable) {
		bank->promised = (unsigned int)max_size(bank->promised, needed);
		bank->floor = (unsigned int)max_size(bank->floor, needed);
		return true;
	}
	/* A batch can be gathered, so only one token is worth VRAM that others would lose. */
	if (ids->per_token > bank->floor &&
	    ids->per_token < min_size(bank->experts, MOST_PER_TOKEN)) {
		bank->floor = ids->per_token;
		gb_rebalance_soon(dev);
	}
	return false;
}

/* Runs @decide, which lists jobs, and then carries them out for every member of the group. */
static CUresult update(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group,
		       enum gb_helper decide, struct gb_route *route)
{
	struct gb_fetch fetch = { gb_group_filling(group) };
	const struct gb_bank *bank = group->bank;
	CUresult err;

	route->table = bank->table;
	route->counting = helpers->counting;
	route->slot_bytes = gb_bank_slot_bytes(bank);
	route->slot_tiles = fetch.group.slot_tiles;
	route->first = group->first;
	route->experts = bank->experts;
	err = gb_helper_launch(helpers, decide, stream, route);
	if (err)
		return err;
	return group->paged ? gb_paged_fetch(helpers, stream, group) :
			      gb_helper_launch(helpers, GB_FETCH, stream, &fetch);
}

static size_t layers_in(const struct gb_bank *bank)
{
	return max_size(bank->spilled / bank->experts, 1);
}

/* A layer has several launches with the same ids, and only the first is a use of its experts. */
static bool is_first(struct gb_group *group, const struct gb_binding *binding)
{
	bool first = group->counted_step != binding->step->serial ||
		     group->counted_ids != binding->ids->name;

	group->counted_step = binding->step->serial;
	group->counted_ids = binding->ids->name;
	return first;
}

/*
 * Only the first look-up after the router waits for the guesses, so that the next layer's can be
 * on their way during the others.
 */
static CUresult look_up(const struct gb_helpers *helpers, const struct gb_turn *turn,
			const struct gb_binding *binding, struct gb_group *group,
			struct gb_route *route)
{
	unsigned int ids = group->routed * binding->ids->per_token;
	CUresult err = CUDA_SUCCESS;
	bool chosen;

	route->counted = is_first(group, binding);
	/* A token moves the clock once for each layer that uses the bank. */
	route->tick = (u32)(GB_TOKEN / layers_in(group->bank));
	route->takes_guesses = group->routed > 0;
	group->routed = 0;

	if (route->takes_guesses)
		err = gb_side_stream_join(&turn->guessing->fetching, turn->stream);
	chosen = !err && route->takes_guesses && gb_guess_choose(helpers, turn, group, ids);
	if (!err)
		err = update(helpers, turn->stream, group, GB_ROUTE, route);
	if (!err && chosen)
		gb_guess_ahead(helpers, turn, group);
	return err;
}

static bool follows(const struct gb_lookup *now, const struct gb_lookup *latest)
{
	return now->turn == latest->turn + 1 && now->group == latest->group &&
	       now->step == latest->step && now->ids == latest->ids &&
	       now->stream == latest->stream && now->capture == latest->capture;
}

CUresult gb_cache_in(const struct gb_helpers *helpers, const struct gb_turn *turn,
		     struct gb_binding *binding, struct gb_lookup *latest, bool *queued)
{
	struct gb_group *group = gb_first_on(binding, GB_SLOTTED)->weight->group;
	const struct gb_ids *ids = binding->ids;
	const struct gb_bank *bank = group->bank;
	struct gb_lookup now = { group,
				 binding->step->serial,
				 ids->name,
				 turn->stream,
				 turn->capture ? turn->capture->id : 0,
				 turn->number };
	struct gb_route route = { .ids = (const u32 *)ids->addr,
				  .count = count_of(ids),
				  .per_token = ids->per_token,
				  .ids_stride = ids->stride };
	CUresult err = CUDA_SUCCESS;
	unsigned int scales = 0;

	gb_for_each_operand(operand, binding) {
		if (operand->path == GB_SLOTTED)
			operand->copy = bank->arenas[operand->weight->member].base;
		if (operand->path == GB_IDS)
			operand->copy =
				(CUdeviceptr)bank->table.head + offsetof(struct gb_table_head, ids);
		if (operand->path == GB_SCALED) {
			operand->copy = (CUdeviceptr)bank->table.scales[scales];
			route.scales[scales++] = (const u32 *)operand->word.value;
		}
	}
	if (scales || !follows(&now, latest)) {
		*queued = true;
		err = look_up(helpers, turn, binding, group, &route);
	}
	*latest = err ? (struct gb_lookup){ 0 } : now;
	return err;
}

/* False if the cache cannot be read for this launch. */
static bool cache_batch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			const struct gb_binding *binding, struct gb_group *group)
{
	struct gb_route route = { .columns = helpers->columns };
	size_t layers;

	if (!group || !group->bank->table.head)
		return false;
	if (count_of(binding->ids) <= SMALL_BATCH)
		return !look_up(helpers, turn, binding, group, &route);

	layers = layers_in(group->bank);
	route.quota = (u32)((group->bank->slots - group->bank->spares + layers - 1) / layers);
	group->routed = 0;
	group->batched = true;
	return !update(helpers, turn->stream, group, GB_ADMIT, &route);
}

/* A small batch goes through the cache, and a very large one uses every expert. */
static bool is_worth_learning(struct gb_group *group, const struct gb_binding *binding)
{
	size_t columns = count_of(binding->ids);

	return columns > SMALL_BATCH && !gb_batch_uses_all(group, columns) && !group->paged &&
	       is_first(group, binding);
}

static CUresult gather_one(const struct gb_helpers *helpers, struct gb_stage *stage,
			   const struct gb_turn *turn, const struct gb_staged_set *set,
			   struct gb_operand *operand, bool cached)
{
	struct gb_weight *x = operand->weight;
	struct gb_gather gather = {
		.paging = gb_model_paging(x->model),
		.counting = helpers->counting,
		.columns = helpers->columns,
		.stride = x->tensor->stride,
		.experts = x->tensor->experts,
	};
	CUresult err;

	if (cached) {
		gather.slot_of = x->group->bank->table.slot_of + x->group->first;
		gather.slots = (const u8 *)x->group->bank->arenas[x->member].base;
	}
	err = gb_stage_in(stage, helpers, turn, set, x, &gather.present, &operand->copy);
	gather.whole = (struct gb_copy){ (u8 *)operand->copy, (const u8 *)x->addr, x->span };
	if (!err && x->paged)
		err = gb_paged_gather(helpers, turn->stream, x, &gather);
	return err ? err : gb_helper_launch(helpers, GB_GATHER, turn->stream, &gather);
}

/* The step's own ids say which experts are used, so it does not matter how the kernel is told. */
CUresult gb_gather_in(const struct gb_helpers *helpers, struct gb_stage *stage,
		      const struct gb_turn *turn, struct gb_binding *binding,
		      const struct gb_staged_set *set)
{
	const struct gb_ids *ids = binding->ids;
	struct gb_group *group = set->weights[0]->group;
	struct gb_count count = { (const u32 *)ids->addr, helpers->columns, count_of(ids),
				  ids->per_token,	  ids->stride,	    GB_MAX_EXPERTS };
	CUresult err = gb_helper_launch(helpers, GB_COUNT, turn->stream, &count);
	bool learns = group && !turn->capture && is_worth_learning(group, binding);
	bool cached = !err && cache_batch(helpers, turn, binding, group);

	stage->pace.columns = count.count;
	if (learns || turn->capture || group != stage->learned || count.count <= SMALL_BATCH)
		stage->learned = NULL;
	if (learns && cached)
		gb_stage_learn(stage, helpers, turn->stream, set, binding->step->serial);
	gb_for_each_operand(operand, binding)
		if (!err && operand->path == GB_GATHERED)
			err = gather_one(helpers, stage, turn, set, operand,
					 cached && operand->weight->group == group);
	return err;
}

CUresult gb_cache_drop(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       const struct gb_group *group)
{
	struct gb_edit edit = { group->bank->table, group->first, group->bank->experts, 0 };
	CUresult err;

	if (!edit.table.head)
		return CUDA_SUCCESS;
	err = gb_guessing_join(turn->guessing, turn->stream);
	return err ? err : gb_helper_launch(helpers, GB_DROP, turn->stream, &edit);
}
