#include "accel/cache.h"

#include "core/rebalance.h"

#define ALIGNMENT 256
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

	if (needed > pool->floor) {
		pool->floor = needed;
		if (needed > pool->slots)
			gb_settle_soon();
	}
	if (needed > pool->slots)
		return false;
	pool->promised = (unsigned int)max_size(pool->promised, needed);
	return true;
}

/* Runs @decide, which lists jobs, and then carries them out for every member of the group. */
static CUresult update(const struct gb_helpers *helpers, CUstream stream,
		       const struct gb_group *group, enum gb_helper decide, struct gb_route *route)
{
	const struct gb_pool *pool = group->pool;
	struct gb_fetch fetch = { .head = pool->table.head, .count = group->count };
	CUresult err;

	route->table = pool->table;
	route->counting = helpers->counting;
	route->slot_bytes = gb_pool_slot_bytes(pool);
	route->first = group->first;
	route->experts = pool->experts;
	for (unsigned int m = 0; m < group->count; m++)
		fetch.members[m] =
			(struct gb_copy){ (u8 *)pool->arenas[m].base,
					  (const u8 *)group->members[m]->addr, pool->strides[m] };

	err = gb_helper_launch(helpers, decide, stream, route);
	return err ? err : gb_helper_launch(helpers, GB_FETCH, stream, &fetch);
}

/* A token moves the clock once for each layer that uses the pool. */
static u32 tick_of(const struct gb_pool *pool)
{
	size_t layers = max_size(pool->spilled / pool->experts, 1);

	return (u32)max_size(GB_HALF_LIFE / (HALF_LIFE_TOKENS * layers), 1);
}

/*
 * Every launch does its own look-up. That the last one used the same ids buffer says nothing:
 * the engine reuses the buffer, and can run one layer twice in a row.
 */
CUresult gb_cache_in(const struct gb_helpers *helpers, CUstream stream, struct gb_matmul *op,
		     struct gb_weight *const weights[])
{
	const struct gb_group *group = weights[GB_OP_X]->group;
	bool lead = weights[GB_OP_X] == group->lead || weights[GB_OP_GATE] == group->lead;
	struct gb_route route = {
		.choice = (const u32 *)op->ptr[GB_OP_IDS],
		.count = op->count * op->tokens,
		.per_token = op->count,
		.tick = tick_of(group->pool),
		.ids_stride = op->ids_stride,
		.lookups = lead ? op->count * op->tokens : 0,
	};

	for (int s = 0; s < GB_SCALES; s++) {
		CUdeviceptr *scale = &op->ptr[GB_OP_X_SCALE + s];

		route.scales[s] = (const u32 *)*scale;
		if (*scale)
			*scale = (CUdeviceptr)group->pool->table.scales[s];
	}
	op->ptr[GB_OP_IDS] =
		(CUdeviceptr)group->pool->table.head + offsetof(struct gb_table_head, ids);
	for (int i = 0; i < GB_INDEXED_OPERANDS; i++)
		if (op->ptr[i])
			op->ptr[i] = group->pool->arenas[weights[i]->member].base;
	return update(helpers, stream, group, GB_ROUTE, &route);
}

size_t gb_gather_buffer_size(const struct gb_tensor *tensor)
{
	return ALIGNMENT + tensor->size + GB_TAIL;
}

bool gb_gather_takes(const struct gb_arena *buffer, const struct gb_matmul *op,
		     const struct gb_weight *x)
{
	return is_whole_experts(op, GB_OP_X, x) && x->spilled && op->count == x->tensor->experts &&
	       gb_gather_buffer_size(x->tensor) <= buffer->size;
}

CUresult gb_gather_in(const struct gb_helpers *helpers, const struct gb_arena *buffer,
		      CUstream stream, struct gb_matmul *op, const struct gb_weight *x)
{
	const struct gb_group *group = x->group;
	struct gb_gather gather = {
		.whole = { (u8 *)(buffer->base + x->addr % ALIGNMENT), (const u8 *)x->addr,
			   x->span },
		.bounds = (const u32 *)op->ptr[GB_OP_BOUNDS],
		.stride = x->tensor->stride,
		.experts = x->tensor->experts,
	};
	struct gb_route admit = { .choice = gather.bounds };

	if (group && group->pool->slots && !update(helpers, stream, group, GB_ADMIT, &admit)) {
		gather.slot_of = group->pool->table.slot_of + group->first;
		gather.slots = (const u8 *)group->pool->arenas[x->member].base;
	}
	op->ptr[GB_OP_X] = (CUdeviceptr)gather.whole.dst;
	return gb_helper_launch(helpers, GB_GATHER, stream, &gather);
}

CUresult gb_cache_drop(const struct gb_helpers *helpers, CUstream stream,
		       const struct gb_group *group)
{
	struct gb_edit edit = { group->pool->table, group->first, group->pool->experts };

	return edit.table.head ? gb_helper_launch(helpers, GB_DROP, stream, &edit) : CUDA_SUCCESS;
}
