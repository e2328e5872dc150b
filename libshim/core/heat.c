#include "core/heat.h"

/* The start of each KV tensor is hot, up to this fraction of the budget for them all. */
#define KV_SHARE 4
#define KV_TAIL_STEPS 16
/* An unknown allocation up to this fraction of the budget is taken for activations. */
#define SMALL_SHARE 8

static uint32_t magnitude(size_t size)
{
	return 64 - (uint32_t)__builtin_clzll(size | 1);
}

uint64_t gb_rank_unknown(size_t size, size_t budget)
{
	return gb_rank(size <= budget / SMALL_SHARE ? GB_HEAT_SCRATCH : GB_HEAT_UNKNOWN,
		       magnitude(size));
}

/*
 * The largest matrices spill first, as they need the fewest copies. Among equals, multiples of
 * the golden ratio spread the spilled ones evenly, so that each copy has compute to hide behind.
 */
static uint32_t matrix_order(const struct gb_tensor *tensor, size_t index)
{
	return magnitude(tensor->size) << 16 | (uint32_t)(index * 0x9e3779b9U) >> 16;
}

/* The rank of the byte at @at in the layout's tensor number @index. */
static uint64_t rank_at(const struct gb_tensor *tensor, size_t index, size_t at, double kv_hot)
{
	switch (tensor->role) {
	case GB_ROLE_KV:
		if ((double)at <= (double)tensor->size * kv_hot)
			return gb_rank(GB_HEAT_KV, 0);
		return gb_rank(GB_HEAT_KV_TAIL, (uint32_t)(at * KV_TAIL_STEPS / tensor->size));
	case GB_ROLE_UNIQUE:
		/* Far larger than a layer's matrices, so no staging buffer would hold it. */
		return gb_rank(GB_HEAT_WEIGHTS, 0);
	case GB_ROLE_MATRIX:
		return gb_rank(GB_HEAT_WEIGHTS, matrix_order(tensor, index));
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

void gb_rank_granules(const struct gb_layout *layout, size_t budget, size_t granule,
		      uint64_t *ranks, size_t count)
{
	double kv_hot = hot_fraction_of_kv(layout, budget);

	for (size_t g = 0; g < count; g++)
		ranks[g] = gb_rank(GB_HEAT_KV_TAIL, KV_TAIL_STEPS);

	for (size_t i = 0; i < layout->count; i++) {
		const struct gb_tensor *tensor = &layout->tensors[i];
		size_t end = min_size(tensor->offset + tensor->size, count * granule);

		for (size_t at = tensor->offset; at < end; at = round_down(at, granule) + granule) {
			uint64_t rank = rank_at(tensor, i, at - tensor->offset, kv_hot);

			if (rank < ranks[at / granule])
				ranks[at / granule] = rank;
		}
	}
}
