#include "accel/cache.h"

#include "accel/guess.h"
#include "accel/paged.h"
#include "core/rebalance.h"

/* Up to this many columns, a batch is taken for a few sequences decoding, and may evict. */
#define SMALL_BATCH 128
/* A batch does not say how many experts each token uses. */
#define USUAL_PER_TOKEN 8
/* On a trained model, 16 to 32 do equally well: see docs/performance.md. */
#define HALF_LIFE_TOKENS 24

static bool is_whole_experts(const struct gb_matmul *op, int operand,
			     const struct gb_weight *weight)
{
	return weight && weight->addr == op->ptr[operand] &&
	       weight->tensor->role == GB_ROLE_EXPERTS &&
	       weight->tensor->stride == op->x_stride * weight->tensor->unit;
}

static bool is_whole_bias(const struct gb_matmul *op, int operand, const struct gb_weight *weight)
{
	return weight && weight->addr == op->ptr[operand] &&
	       weight->tensor->role == GB_ROLE_EXPERT_BIAS &&
	       weight->tensor->stride == op->bias_stride;
}

static bool ids_fit(const struct gb_matmul *op)
{
	size_t tokens = op->tokens;

	return op->count && tokens && tokens * op->count <= GB_MAX_IDS &&
	       (tokens - 1) * op->ids_stride + op->count <= (size_t)GB_IDS_SPAN;
}

bool gb_cache_matches(const struct gb_matmul *op, struct gb_weight *const weights[])
{
	const struct gb_group *group = weights[GB_OP_X] ? weights[GB_OP_X]->group : NULL;

	if (!group || !group->spilled || !ids_fit(op))
		return false;
	for (int i = 0; i < GB_INDEXED_OPERANDS; i++) {
		if (!op->ptr[i])
			continue;
		if (!(i <= GB_OP_GATE ? is_whole_experts : is_whole_bias)(op, i, weights[i]) ||
		    weights[i]->group != group)
			return false;
	}
	return true;
}

bool gb_cache_promise(struct gb_pool *pool, unsigned int ids)
{
	/* Ids may repeat, but never name more experts than there are. */
	unsigned int needed = (unsigned int)min_size(ids, pool->experts);
	size_t usable = pool->slots - pool->spares;

	if (needed > pool->floor) {
		pool->floor = needed;
		if (needed > usable)
			gb_settle_soon();
	}
	if (needed > usable)
		return false;
	pool->promised = (unsigned int)max_size(pool->promised, needed);
	return true;
}

/* Runs @decide, which lists jobs, and then carries them out for every member of the group. */
static CUresult update(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group,
		       enum gb_helper decide, struct gb_route *route)
{
	struct gb_fetch fetch = gb_group_fetch(group, helpers);
	const struct gb_pool *pool = group->pool;
	CUresult err;

	route->table = pool->table;
	route->counting = helpers->counting;
	route->forecast = helpers->forecast;
	route->slot_bytes = gb_pool_slot_bytes(pool);
	route->slot_tiles = fetch.slot_tiles;
	route->first = group->first;
	route->experts = pool->experts;
	err = gb_helper_launch(helpers, decide, stream, route);
	if (!err && group->paged)
		err = gb_paged_fetch(helpers, stream, group);
	return err ? err : gb_helper_launch(helpers, GB_FETCH, stream, &fetch);
}

static size_t layers_in(const struct gb_pool *pool)
{
	return max_size(pool->spilled / pool->experts, 1);
}

/*
 * Every launch does its own look-up. That the last one used the same ids buffer says nothing:
 * the engine reuses the buffer, and can run one layer twice in a row. Only the first after the
 * router waits for the guesses, so that the next layer's can be on their way during the others.
 */
static CUresult look_up(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_weight *const weights[], struct gb_route *route)
{
	struct gb_group *group = weights[GB_OP_X]->group;
	unsigned int ids = group->routed * (route->ids ? route->per_token : USUAL_PER_TOKEN);
	CUresult err = CUDA_SUCCESS;

	route->counted = weights[GB_OP_X] == group->lead || weights[GB_OP_GATE] == group->lead;
	/* A token moves the clock once for each layer that uses the pool. */
	route->tick = (u32)max_size(GB_HALF_LIFE / (HALF_LIFE_TOKENS * layers_in(group->pool)), 1);
	route->takes_guesses = group->routed > 0;
	group->routed = 0;

	if (route->takes_guesses)
		err = gb_detour_join(turn->guesses, turn->stream);
	if (!err)
		err = update(helpers, turn->stream, group, GB_ROUTE, route);
	if (!err && route->takes_guesses)
		gb_guess_ahead(helpers, turn, group, ids);
	return err;
}

CUresult gb_cache_in(const struct gb_helpers *helpers, const struct gb_turn *turn,
		     struct gb_matmul *op, struct gb_weight *const weights[])
{
	const struct gb_pool *pool = weights[GB_OP_X]->group->pool;
	struct gb_route route = {
		.ids = (const u32 *)op->ptr[GB_OP_IDS],
		.count = op->count * op->tokens,
		.per_token = op->count,
		.ids_stride = op->ids_stride,
	};

	for (int s = 0; s < GB_SCALES; s++) {
		CUdeviceptr *scale = &op->ptr[GB_OP_X_SCALE + s];

		route.scales[s] = (const u32 *)*scale;
		if (*scale)
			*scale = (CUdeviceptr)pool->table.scales[s];
	}
	op->ptr[GB_OP_IDS] = (CUdeviceptr)pool->table.head + offsetof(struct gb_table_head, ids);
	for (int i = 0; i < GB_INDEXED_OPERANDS; i++)
		if (op->ptr[i])
			op->ptr[i] = pool->arenas[weights[i]->member].base;
	return look_up(helpers, turn, weights, &route);
}

bool gb_gather_takes(const struct gb_stage *stage, const struct gb_matmul *op,
		     const struct gb_weight *x)
{
	return is_whole_experts(op, GB_OP_X, x) && op->count == x->tensor->experts &&
	       op->count <= GB_MAX_EXPERTS && gb_stage_takes(stage, x);
}

/* False if the cache cannot be read for this launch. */
static bool cache_batch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			const struct gb_matmul *op, struct gb_weight *const weights[])
{
	struct gb_route route = { .bounds = (const u32 *)op->ptr[GB_OP_BOUNDS] };
	struct gb_group *group = weights[GB_OP_X]->group;
	size_t layers;

	if (!group || !group->pool->table.head)
		return false;
	if (op->columns <= SMALL_BATCH)
		return !look_up(helpers, turn, weights, &route);

	layers = layers_in(group->pool);
	route.quota = (u32)((group->pool->slots - group->pool->spares + layers - 1) / layers);
	group->routed = 0;
	group->columns = op->columns;
	return !update(helpers, turn->stream, group, GB_ADMIT, &route);
}

CUresult gb_gather_in(const struct gb_helpers *helpers, struct gb_stage *stage,
		      const struct gb_turn *turn, struct gb_matmul *op,
		      struct gb_weight *const weights[])
{
	struct gb_weight *x = weights[GB_OP_X];
	struct gb_gather gather = {
		.paging = gb_model_paging(x->model),
		.counting = helpers->counting,
		.bounds = (const u32 *)op->ptr[GB_OP_BOUNDS],
		.stride = x->tensor->stride,
		.experts = x->tensor->experts,
	};
	CUresult err;

	if (cache_batch(helpers, turn, op, weights)) {
		gather.slot_of = x->group->pool->table.slot_of + x->group->first;
		gather.slots = (const u8 *)x->group->pool->arenas[x->member].base;
	}
	err = gb_stage_in(stage, helpers, turn, op, weights, &gather.present);
	gather.whole = (struct gb_copy){ (u8 *)op->ptr[GB_OP_X], (const u8 *)x->addr, x->span };
	if (!err && x->paged)
		err = gb_paged_gather(helpers, turn->stream, x, &gather);
	return err ? err : gb_helper_launch(helpers, GB_GATHER, turn->stream, &gather);
}

CUresult gb_cache_drop(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       const struct gb_group *group)
{
	struct gb_edit edit = { group->pool->table, group->first, group->pool->experts, 0 };
	CUresult err;

	if (!edit.table.head)
		return CUDA_SUCCESS;
	err = gb_detour_join(turn->guesses, turn->stream);
	return err ? err : gb_helper_launch(helpers, GB_DROP, turn->stream, &edit);
}
