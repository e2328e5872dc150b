/*
 * A layer waits for gb_route alone. The rest of the cache's work runs beside the engine's kernels:
 *
 *   program   router ... ids -> gb_route -------> products, attention -> next gb_route
 *               |                   |                                      ^
 *   upkeep    gb_score -> gb_choose +-> gb_commit -------------------------+
 *                          ^        |
 *   guessing  the last gb_speculate +-> gb_speculate, until the next gb_route halts it
 *
 * So whatever reads or changes a table follows the stream for upkeep. What gives a spare slot
 * another use follows gb_speculate too, which may be writing it.
 *
 * For experts on disk, gb_route fetches nothing. The clerk reads the misses, once gb_speculate
 * has halted, and gb_exchange fetches them. gb_return comes before gb_commit.
 *
 * Of a graph's kernels that are ready together, the one that was captured first starts first, and
 * may fill the GPU. So gb_score, which is large, is launched after the engine's router, and the
 * small kernels are launched before the engine's product.
 */
#include "accel/experts/cache.h"

#include "accel/experts/guess.h"
#include "accel/paged.h"
#include "balance/state.h"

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

static size_t layers_in(const struct gb_bank *bank)
{
	return max_size(bank->spilled / bank->experts, 1);
}

/* A layer has several launches with the same ids, and only the first is a use of its experts. */
static bool is_first(const struct gb_group *group, const struct gb_binding *binding)
{
	return group->counted_step != binding->step->serial ||
	       group->counted_ids != binding->ids->name;
}

static void note_use(struct gb_group *group, const struct gb_binding *binding)
{
	group->counted_step = binding->step->serial;
	group->counted_ids = binding->ids->name;
}

static struct gb_routed take_routed(struct gb_group *group, const struct gb_binding *binding)
{
	struct gb_routed routed = group->routed;

	group->routed = (struct gb_routed){ 0 };
	return routed.step == binding->step->serial ? routed : (struct gb_routed){ 0 };
}

static CUresult commit(const struct gb_helpers *helpers, CUstream stream,
		       const struct gb_group *group, bool counted)
{
	const struct gb_bank *bank = group->bank;
	/* A token moves the clock once for each layer that uses the bank. */
	struct gb_commit how = { bank->table,
				 helpers->counting,
				 helpers->columns->all,
				 gb_bank_slot_bytes(bank),
				 group->first,
				 counted,
				 .tick = (u32)(GB_TOKEN / layers_in(bank)) };

	if (group->lead->paged) {
		how.experts = bank->experts;
		how.addr = group->lead->addr;
		how.stride = group->lead->tensor->stride;
		how.paging = gb_model_paging(group->lead->model);
	}
	return gb_helper_launch(helpers, GB_COMMIT, stream, &how);
}

/*
 * Starts the choice of the next guesses, and sets @chosen. The stream for upkeep has to follow
 * every earlier turn. It does if the router's was the last, and need not then wait for that router
 * to run.
 */
static CUresult take_guesses(const struct gb_helpers *helpers, const struct gb_turn *turn,
			     const struct gb_group *group, const struct gb_routed *routed,
			     unsigned int per_token, bool *chosen)
{
	struct gb_aside *aside = turn->aside;
	struct gb_side_stream *upkeep = &aside->upkeep;
	CUresult err = CUDA_SUCCESS;
	bool scored;

	if (!aside->routed || turn->number != aside->routed + 1)
		err = gb_side_stream_fork(upkeep, turn->stream);
	if (err)
		return err;
	upkeep->loose = true;
	scored = gb_guess_score(helpers, upkeep->side, group, routed);
	err = group->paged ? gb_side_stream_await(&aside->guessing, upkeep->side) :
			     gb_side_stream_join(&aside->guessing, upkeep->side);
	*chosen = scored && !err &&
		  gb_guess_choose(helpers, upkeep->side, group, routed->tokens * per_token);
	return err;
}

/* After @route has been queued. A failure leaves the table untrue. */
static CUresult keep_up(const struct gb_helpers *helpers, const struct gb_turn *turn,
			const struct gb_group *group, const struct gb_route *route, bool counted,
			bool chosen)
{
	struct gb_side_stream *upkeep = &turn->aside->upkeep, *guessing = &turn->aside->guessing;
	CUresult err = gb_side_stream_fork(upkeep, turn->stream);

	if (!err && chosen && !gb_side_stream_fork(guessing, upkeep->side))
		gb_guess_fetch(helpers, guessing->side, group);
	if (!err && group->paged && route->takes_guesses)
		err = gb_paged_return(helpers, upkeep->side, group);
	return err ? err : commit(helpers, upkeep->side, group, counted);
}

/*
 * Only the first look-up after the router takes guesses, so that the next layer's can be on their
 * way during the others.
 */
static CUresult look_up(const struct gb_helpers *helpers, const struct gb_turn *turn,
			const struct gb_binding *binding, struct gb_group *group,
			struct gb_route *route)
{
	const struct gb_ids *ids = binding->ids;
	struct gb_routed routed = take_routed(group, binding);
	CUresult err = gb_side_stream_join(&turn->aside->upkeep, turn->stream);
	bool chosen = false;

	route->group = gb_group_filling(group);
	if (group->paged)
		route->group.slot_tiles = 0;
	route->forecast = helpers->forecast;
	route->owner = (u64)group;
	route->slot_of = group->bank->table.slot_of + group->first;
	route->ids = (const u32 *)ids->addr;
	route->count = count_of(ids);
	route->per_token = ids->per_token;
	route->ids_stride = ids->stride;
	route->takes_guesses = routed.tokens > 0;

	if (!err && route->takes_guesses)
		err = take_guesses(helpers, turn, group, &routed, ids->per_token, &chosen);
	if (!err)
		err = gb_helper_launch(helpers, GB_ROUTE, turn->stream, route);
	if (!err && group->paged)
		err = gb_paged_fetch(helpers, turn, group, chosen, route->takes_guesses);
	if (err)
		return err;
	turn->aside->lapse = keep_up(helpers, turn, group, route, is_first(group, binding), chosen);
	note_use(group, binding);
	return turn->aside->lapse;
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
	struct gb_route route = { .translates = true };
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
			route.slot_scales[scales] = bank->table.scales[scales];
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

/* All layers' recent tokens are the same ones, so the clock moves once for them all. */
static u32 tick_for(struct gb_bank *bank, const struct gb_binding *binding)
{
	bool first = bank->batch_step != binding->step->serial;

	bank->batch_step = binding->step->serial;
	return first ? (u32)min_size(binding->ids->tokens, GB_RECENT) * GB_TOKEN : 0;
}

/* Only free slots are written, so the table is true wherever this fails. */
static CUresult admit(const struct gb_helpers *helpers, const struct gb_turn *turn,
		      const struct gb_binding *binding, struct gb_group *group)
{
	struct gb_bank *bank = group->bank;
	CUstream stream = turn->stream;
	size_t layers = layers_in(bank);
	struct gb_filling filling = gb_group_filling(group);
	struct gb_admit how = {
		bank->table,
		helpers->columns,
		tick_for(bank, binding),
		group->first,
		bank->experts,
		.quota = (u32)((bank->slots - bank->spares + layers - 1) / layers)
	};
	CUresult err;

	group->batched = true;
	if (take_routed(group, binding).foreseen) {
		how.next_experts = group->next->bank->experts;
		how.foreseen = helpers->forecast->columns;
		how.next_news = group->next->bank->table.news + group->next->first;
		group->next->batched = true;
	}
	err = gb_helper_launch(helpers, GB_ADMIT, stream, &how);
	if (!err)
		err = group->paged ? gb_paged_admit(helpers, turn, group) :
				     gb_helper_launch(helpers, GB_FETCH, stream, &filling);
	return err ? err : commit(helpers, stream, group, false);
}

/* For a layer's first launch. */
static CUresult cache_batch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			    const struct gb_binding *binding, struct gb_group *group)
{
	struct gb_route route = { .translates = false };
	CUresult err;

	if (count_of(binding->ids) <= GB_SMALL_BATCH)
		return look_up(helpers, turn, binding, group, &route);
	note_use(group, binding);
	err = gb_side_stream_join(&turn->aside->upkeep, turn->stream);
	return err ? err : admit(helpers, turn, binding, group);
}

static CUresult gather_one(const struct gb_helpers *helpers, struct gb_stage *stage,
			   const struct gb_turn *turn, const struct gb_staged_set *set,
			   struct gb_operand *operand, bool cached)
{
	struct gb_weight *x = operand->weight;
	struct gb_gather gather = {
		.paging = gb_model_paging(x->model),
		.counting = helpers->counting,
		.columns = helpers->columns->all,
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
		err = gb_paged_gather(helpers, turn, x, &gather);
	return err ? err : gb_helper_launch(helpers, GB_GATHER, turn->stream, &gather);
}

/* The step's own ids say which experts are used, so it does not matter how the kernel is told. */
CUresult gb_gather_in(const struct gb_helpers *helpers, struct gb_stage *stage,
		      const struct gb_turn *turn, struct gb_binding *binding,
		      const struct gb_staged_set *set)
{
	const struct gb_ids *ids = binding->ids;
	struct gb_group *group = set->weights[0]->group;
	struct gb_count count = { (const u32 *)ids->addr, helpers->columns, ids->tokens,
				  ids->per_token, ids->stride };
	CUresult err = gb_helper_launch(helpers, GB_COUNT, turn->stream, &count);
	bool cached = !err && group && group->bank->table.head;
	bool first = cached && is_first(group, binding);
	bool learns = first && !turn->capture && gb_batch_is_learned(group, count_of(ids));

	if (first)
		cached = !cache_batch(helpers, turn, binding, group);
	if (cached)
		cached = !gb_side_stream_join(&turn->aside->upkeep, turn->stream);
	stage->pace.columns = count_of(ids);
	if (learns || turn->capture || group != stage->learned || count_of(ids) <= GB_SMALL_BATCH)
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
	err = gb_aside_join(turn->aside, turn->stream);
	return err ? err : gb_helper_launch(helpers, GB_DROP, turn->stream, &edit);
}
