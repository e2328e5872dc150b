#include "cost/split.h"

#include <stdlib.h>

#include "policy/place.h"
#include "policy/sizes.h"

#define GRANULE (2 * MiB)
/* A model of more granules than this is placed in larger ones. */
#define MAX_PIECES (1 << 17)

struct pieces {
	struct gb_piece *at;
	size_t count, granule;
	struct gb_ranking ranking;
};

static void add_kv(struct pieces *pieces, size_t size, enum gb_heat heat)
{
	for (; size; size = sub_floor(size, pieces->granule))
		pieces->at[pieces->count++] =
			(struct gb_piece){ .size = min_size(size, pieces->granule),
					   .rank = gb_rank(heat, 0) };
}

/* The most of the KV cache that the shim would keep hot if that were all, whether used or not. */
static size_t always_hot(const struct gb_needs *needs, const struct gb_room *room)
{
	union {
		struct gb_layout layout;
		char room[sizeof(struct gb_layout) + sizeof(struct gb_tensor)];
	} kv = { .layout.count = 1 };
	size_t low = 0, high = needs->kv;

	while (low < high) {
		size_t middle = (low + high + 1) / 2;

		kv.layout.tensors[0] = (struct gb_tensor){ .size = middle, .role = GB_ROLE_KV };
		if (gb_kv_has_tail(&kv.layout, room->vram, room->paged))
			high = middle - 1;
		else
			low = middle;
	}
	return low;
}

/*
 * The start of each tensor is always in use. A larger cache counts for no less than a smaller one,
 * so that reserving more context is never predicted to be faster.
 */
static size_t hot_kv(const struct gb_needs *needs, const struct gb_room *room, size_t in_use)
{
	size_t least =
		max_size(always_hot(needs, room), needs->state + needs->kv_tensors * GRANULE);

	return clamp_size(in_use, least, needs->kv);
}

static bool cut_up(struct pieces *pieces, const struct gb_needs *needs, const struct gb_room *room,
		   size_t in_use)
{
	size_t granule = round_up((needs->weights.size + needs->kv) / MAX_PIECES + 1, GRANULE);
	size_t count = round_up(needs->weights.size, granule) / granule;
	size_t hot = hot_kv(needs, room, in_use);
	uint64_t *ranks = calloc(count + 1, sizeof(*ranks));

	*pieces =
		(struct pieces){ .at = calloc(count + needs->kv / granule + 2, sizeof(*pieces->at)),
				 .count = count,
				 .granule = granule };
	if (!ranks || !pieces->at) {
		free(ranks);
		free(pieces->at);
		return false;
	}
	gb_rank_granules(needs->weights.layout, room->vram, granule, ranks, count);
	for (size_t i = 0; i < count; i++)
		pieces->at[i] = (struct gb_piece){ .size = granule, .rank = ranks[i] };
	free(ranks);
	add_kv(pieces, hot, GB_HEAT_KV);
	add_kv(pieces, needs->kv - hot, GB_HEAT_KV_TAIL);
	for (size_t i = 0; i < pieces->count; i++)
		gb_ranking_add(&pieces->ranking, &pieces->at[i]);
	return true;
}

/* For the largest tensor of @role that can be staged. */
static size_t buffer_for(const struct gb_layout *layout, enum gb_role role, size_t budget)
{
	bool experts = role == GB_ROLE_EXPERTS;
	size_t largest = 0;

	for (size_t i = 0; i < layout->count; i++)
		if (layout->tensors[i].role == role &&
		    layout->tensors[i].size <= gb_largest_buffer(budget, experts))
			largest = max_size(largest, layout->tensors[i].size);
	return round_up(largest, GRANULE);
}

static size_t buffers_for(const struct gb_layout *layout, enum gb_role role, size_t budget)
{
	size_t size = buffer_for(layout, role, budget);

	return gb_buffer_count(budget, role == GB_ROLE_EXPERTS, size) * size;
}

static struct gb_limits limits_for(const struct gb_needs *needs, const struct gb_room *room)
{
	const struct gb_layout *layout = needs->weights.layout;
	size_t slack = gb_slack_size(room->vram, GRANULE);
	struct gb_limits limits = { .vram = sub_floor(room->vram, slack + gb_needs_scratch(needs)),
				    .ram = room->ram };

	if (room->fast_path) {
		limits.dense_buffers = buffers_for(layout, GB_ROLE_MATRIX, room->vram);
		limits.expert_buffers = buffers_for(layout, GB_ROLE_EXPERTS, room->vram);
		limits.cache = needs->experts;
	}
	return limits;
}

static void count_piece(struct gb_split *split, const struct gb_piece *piece, bool resident)
{
	enum gb_heat heat = gb_heat_of(piece->rank);
	struct gb_share *share = &split->weights;

	if (heat == GB_HEAT_EXPERTS)
		share = &split->experts;
	else if (heat == GB_HEAT_KV || heat == GB_HEAT_KV_TAIL)
		share = &split->kv;
	*(resident ? &share->vram : &share->ram) += piece->size;

	/* Of weights, only the layers' matrices are staged, and they come after the others. */
	if (!resident && heat <= GB_HEAT_WEIGHTS)
		*(piece->rank > gb_rank(GB_HEAT_WEIGHTS, 0) ? &split->staged : &split->in_place) +=
			piece->size;
}

static void share_out(struct gb_split *split, const struct gb_limits *limits, size_t spare)
{
	if (split->staged && limits->dense_buffers && limits->dense_buffers <= spare) {
		split->buffers = limits->dense_buffers;
	} else {
		split->in_place += split->staged;
		split->staged = 0;
	}
	if (!split->experts.ram || !limits->cache)
		return;
	split->buffers = min_size(split->buffers + limits->expert_buffers, spare);
	split->cache = min_size(spare - split->buffers, split->experts.ram);
}

/* A layer's keys and its values each borrow one of the buffers for experts. */
static bool stages_kv(const struct gb_needs *needs, const struct gb_limits *limits,
		      const struct gb_split *split, size_t budget)
{
	size_t buffer = buffer_for(needs->weights.layout, GB_ROLE_EXPERTS, budget);

	return limits->expert_buffers > buffer && split->buffers >= limits->expert_buffers &&
	       needs->kv <= needs->kv_tensors * buffer;
}

bool gb_split_ours(const struct gb_needs *needs, const struct gb_room *room, size_t kv_in_use,
		   struct gb_split *split)
{
	struct gb_limits limits = limits_for(needs, room);
	struct pieces pieces;
	struct gb_cut cut;
	size_t far_kv = 0, slack = gb_slack_size(room->vram, GRANULE);

	if (!cut_up(&pieces, needs, room, kv_in_use))
		return false;
	cut = gb_cut_ranking(&pieces.ranking, &limits);
	*split = (struct gb_split){ .fits = cut.fits && limits.vram,
				    .scratch = gb_needs_scratch(needs) };
	for (size_t i = 0; i < pieces.count; i++) {
		bool resident = gb_ranking_start(&pieces.ranking, &pieces.at[i]) < cut.resident;

		count_piece(split, &pieces.at[i], resident);
		if (!resident && gb_heat_of(pieces.at[i].rank) == GB_HEAT_KV)
			far_kv += pieces.at[i].size;
	}
	share_out(split, &limits, cut.spare);
	if (stages_kv(needs, &limits, split, room->vram)) {
		split->in_place -= far_kv;
		split->staged += far_kv;
		split->staged_kv = far_kv;
	}
	if (split->cache)
		split->lent = slack - gb_settled_slack(slack) +
			      (far_kv ? 0 : min_size(limits.expert_buffers, split->buffers));
	free(pieces.at);
	return true;
}

static struct gb_share share_of(size_t whole, size_t ram)
{
	return (struct gb_share){ whole - ram, ram };
}

struct gb_split gb_split_engine(const struct gb_needs *needs, const struct gb_room *room)
{
	size_t excess = sub_floor(gb_needs_total(needs), room->engine_vram);
	size_t experts = min_size(excess, needs->experts), layers = needs->layers;
	size_t layer = (needs->matrices + needs->kv) / layers + 1;
	size_t moved = min_size(round_up(excess - experts, layer) / layer, layers);
	struct gb_split split = {
		.weights = share_of(needs->weights.size - needs->experts,
				    needs->matrices * moved / layers),
		.experts = share_of(needs->experts, experts),
		.kv = share_of(needs->kv, needs->kv * moved / layers),
		.scratch = gb_needs_scratch(needs),
	};

	split.fits = gb_split_ram(&split) <= room->engine_ram;
	return split;
}

/* Its compute buffer then also takes the experts that a prompt uploads, two tensors at a time. */
struct gb_split gb_split_engine_cache(const struct gb_needs *needs, const struct gb_room *room)
{
	struct gb_split split = {
		.weights = share_of(needs->weights.size - needs->experts, 0),
		.experts = share_of(needs->experts, needs->experts),
		.kv = share_of(needs->kv, 0),
		.scratch = gb_needs_scratch(needs),
		.buffers = 2 * buffer_for(needs->weights.layout, GB_ROLE_EXPERTS, SIZE_MAX),
	};
	size_t taken = gb_split_vram(&split) + gb_slack_size(room->vram, GRANULE);

	split.cache = round_down(min_size(sub_floor(room->vram, taken), needs->experts), MiB);
	/* It has to hold the experts of a step, and all of them are pinned. */
	split.fits = split.cache * needs->expert_count > needs->experts * needs->experts_used &&
		     needs->experts <= room->ram;
	return split;
}

size_t gb_split_shortfall(const struct gb_needs *needs, const struct gb_room *room)
{
	size_t slack = gb_slack_size(room->vram, GRANULE);
	size_t in_all = sub_floor(gb_needs_total(needs) + slack, room->vram + room->ram);

	return max_size(max_size(in_all, sub_floor(gb_needs_scratch(needs) + slack, room->vram)),
			GRANULE);
}
