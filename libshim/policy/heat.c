#include "policy/heat.h"

/* Until usage.c knows better, each sequence's start is hot: this fraction of the budget in all. */
#define KV_SHARE 4
/* A KV cache of up to this fraction of the budget has too little to give to be worth moving. */
#define TINY_KV_SHARE 64
/* Steps for each doubling of a position in a sequence. */
#define KV_STEP_BITS 2
/* An unknown allocation up to this fraction of the budget is taken for activations. */
#define SMALL_SHARE 8
/* A token uses a little of scratch in each of several places, so that is cut this finely. */
#define SCRATCH_PIECES 128
/* No piece has more granules, as what is that large may turn out to be weights. */
#define SCRATCH_PIECE 4

static uint32_t magnitude(size_t size)
{
	return 64 - (uint32_t)__builtin_clzll(size | 1);
}

uint64_t gb_rank_unknown(size_t size, size_t budget)
{
	return gb_rank(size <= budget / SMALL_SHARE ? GB_HEAT_SCRATCH : GB_HEAT_UNKNOWN,
		       magnitude(size));
}

uint64_t gb_rank_scratch(size_t index, size_t count)
{
	size_t pieces = max_size(SCRATCH_PIECES, count / SCRATCH_PIECE);

	return gb_rank(GB_HEAT_SCRATCH, (uint32_t)(index * pieces / count));
}

/*
 * The largest matrices spill first, as they need the fewest copies. Among equals, multiples of
 * the golden ratio spread the spilled ones evenly, so that each copy has compute to hide behind.
 */
static uint32_t matrix_order(const struct gb_tensor *tensor, size_t index)
{
	return magnitude(tensor->size) << 16 | (uint32_t)(index * 0x9e3779b9U) >> 16;
}

/*
 * Extents end where the order changes, so they are small at a sequence's start and grow along it.
 * Then the part in use is never rounded up by much.
 */
static uint64_t kv_rank(const struct gb_tensor *tensor, size_t number, size_t at, size_t granule,
			double hot)
{
	size_t sequence = tensor->sequence ? tensor->sequence : tensor->size;
	size_t position = at % sequence, index;
	uint32_t shift, order;

	/* A granule in which the next sequence starts is that one's first. */
	if (at + sequence - position < tensor->size &&
	    sequence - position < granule - (tensor->offset + at) % granule)
		position = 0;
	index = round_up(position, granule) / granule;
	shift = (uint32_t)sub_floor(magnitude(index), KV_STEP_BITS + 1);
	order = ((shift << KV_STEP_BITS) + (uint32_t)(index >> shift)) << 16 | (uint16_t)number;
	return gb_rerank_kv(gb_rank(GB_HEAT_KV_TAIL, order),
			    (double)position <= (double)sequence * hot ? GB_HEAT_KV :
									 GB_HEAT_KV_TAIL);
}

/*
 * The order has a half for the position and one for the tensor. What is in use spills a tensor at a
 * time, so that those can be staged whole. Of the rest, what will be used next comes first.
 */
uint64_t gb_rerank_kv(uint64_t rank, enum gb_heat heat)
{
	uint32_t order = (uint32_t)rank;

	if ((gb_heat_of(rank) == GB_HEAT_KV) != (heat == GB_HEAT_KV))
		order = order << 16 | order >> 16;
	return gb_rank(heat, order);
}

uint64_t gb_rank_tensor(const struct gb_tensor *tensor, size_t index)
{
	switch (tensor->role) {
	case GB_ROLE_UNIQUE:
		/* Far larger than a layer's matrices, so no staging buffer would hold it. */
		return gb_rank(GB_HEAT_WEIGHTS, 0);
	case GB_ROLE_MATRIX:
		return gb_rank(GB_HEAT_WEIGHTS, tensor->drafts ? 1 : matrix_order(tensor, index));
	case GB_ROLE_EXPERTS:
		return gb_rank(GB_HEAT_EXPERTS, tensor->group);
	default:
		return gb_rank(GB_HEAT_SMALL, 0);
	}
}

static double hot_fraction_of_kv(const struct gb_layout *layout, size_t budget)
{
	size_t total = 1;

	for (size_t i = 0; i < layout->count; i++)
		if (layout->tensors[i].role == GB_ROLE_KV)
			total += layout->tensors[i].size;
	return (double)budget / KV_SHARE / (double)total;
}

/* Beside weights on disk, a tail would only take the place of their cache in RAM. */
bool gb_kv_has_tail(const struct gb_layout *layout, size_t budget, bool paged)
{
	if (paged)
		return !gb_kv_starts_hot(layout, budget);
	return hot_fraction_of_kv(layout, budget) < (double)TINY_KV_SHARE / KV_SHARE;
}

bool gb_kv_starts_hot(const struct gb_layout *layout, size_t budget)
{
	return hot_fraction_of_kv(layout, budget) >= 1;
}

void gb_rank_granules(const struct gb_layout *layout, size_t budget, size_t granule,
		      uint64_t *ranks, size_t count)
{
	double kv_hot = hot_fraction_of_kv(layout, budget);
	bool stages_kv = gb_layout_has(layout, GB_ROLE_EXPERTS);

	for (size_t g = 0; g < count; g++)
		ranks[g] = gb_rank(GB_HEAT_KV_TAIL, UINT32_MAX);

	for (size_t i = 0; i < layout->count; i++) {
		const struct gb_tensor *tensor = &layout->tensors[i];
		size_t end = min_size(tensor->offset + tensor->size, count * granule);

		for (size_t at = tensor->offset; at < end; at = round_down(at, granule) + granule) {
			uint64_t rank = gb_rank_tensor(tensor, i);

			if (tensor->role == GB_ROLE_KV)
				rank = kv_rank(tensor, i, at - tensor->offset, granule, kv_hot);
			/* This would be read in place, which is slower than staging a KV cache. */
			if (tensor->role == GB_ROLE_UNIQUE && stages_kv)
				rank = gb_rank(GB_HEAT_SMALL, 1);
			if (rank < ranks[at / granule])
				ranks[at / granule] = rank;
		}
	}
}
