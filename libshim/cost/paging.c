/* Each side is timed as if RAM held all that it wants, and then waits for the disk for the rest. */
#include "cost/paging.h"

#include "base/size.h"
#include "policy/overflow.h"
#include "policy/sizes.h"

/* The shim's cache in RAM has to hold the experts of a layer, and as many that are read ahead. */
#define LEAST_LAYERS 2

/* The budget may be a little smaller by the time that the weights come, and a buffer has a tail. */
static size_t largest_staged(const struct gb_room *room, bool experts)
{
	return gb_largest_buffer(room->vram / 16 * 15, experts);
}

/* The bytes of tensors in @role that have to stay in memory. */
static size_t unable_to_go(const struct gb_premises *given, enum gb_role role)
{
	const struct gb_layout *layout = given->needs.weights.layout;
	struct gb_overflow_limits limits = { .largest_matrix = largest_staged(&given->room, false),
					     .largest_experts =
						     largest_staged(&given->room, true) };
	size_t bytes = 0;

	for (const struct gb_tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
		if (t->role == role && !gb_may_go_to_disk(t, &limits))
			bytes += t->size;
	return bytes;
}

/* Experts that cannot be gathered would be read in place, and the cache must hold a token's. */
static bool experts_can_go(const struct gb_premises *given, const struct gb_split *split)
{
	const struct gb_needs *needs = &given->needs;

	return !split->experts.ram || (!unable_to_go(given, GB_ROLE_EXPERTS) &&
				       split->cache * needs->layers * needs->expert_count >=
					       split->experts.ram * needs->experts_used);
}

/* As policy/overflow.c chooses: all experts, and matrices until half of the RAM is their cache. */
static bool page_ours(const struct gb_premises *given, const struct gb_split *split,
		      struct gb_paged *paged)
{
	size_t ram = gb_room_all_ram(&given->room);
	size_t matrices =
		min_size(split->staged - split->staged_kv,
			 sub_floor(given->needs.matrices, unable_to_go(given, GB_ROLE_MATRIX)));
	size_t fixed = sub_floor(split->weights.ram + split->kv.ram, matrices);
	size_t least = LEAST_LAYERS * (split->experts.ram + matrices) / given->needs.layers;
	size_t left = sub_floor(ram, fixed);

	paged->matrices = sub_floor(matrices, split->experts.ram ? left / 2 : left);
	left -= matrices - paged->matrices;
	paged->experts = split->experts.ram;
	paged->experts_held = min_size(split->cache + left, paged->experts);
	/* The cache must be able to give the program all that was kept for it. */
	return split->fits && fixed + least <= given->room.ram && experts_can_go(given, split);
}

/* The page cache is taken to keep what is read most, as an ideal cache would. */
static struct gb_paged page_engine(const struct gb_premises *given, const struct gb_split *split)
{
	size_t left = sub_floor(given->room.engine_ram, split->kv.ram);

	return (struct gb_paged){
		.matrices = sub_floor(split->weights.ram, left),
		.experts = split->experts.ram,
		.experts_held = min_size(sub_floor(left, split->weights.ram), split->experts.ram),
		.by_faults = true,
	};
}

static struct gb_rates rates_with(const struct gb_premises *given, const struct gb_load *load,
				  const struct gb_paged *paged, struct gb_rates in_ram)
{
	return (struct gb_rates){
		gb_prompt_paged(load, paged, in_ram.prompt),
		gb_decode_paged(load, paged, gb_locality_of(given), in_ram.decode),
	};
}

bool gb_estimate_paged(const struct gb_premises *given, struct gb_paged_estimate *estimate)
{
	struct gb_premises ample = *given;
	struct gb_estimate in_ram;
	struct gb_sides *empty = &in_ram.at[GB_EMPTY], *usual = &in_ram.at[GB_USUAL];
	struct gb_paged ours = { 0 }, engine;
	struct gb_needs needs;
	struct gb_load load;

	*estimate = (struct gb_paged_estimate){ 0 };
	ample.room.ram = ample.room.engine_ram = GB_SIZE_LIMIT;
	ample.room.paged = true;
	ample.history.ours = ample.history.engine = (struct gb_rates){ 0 };
	if (!gb_estimate(&ample, &in_ram))
		return false;
	if (!page_ours(given, &in_ram.at[GB_FULL].ours, &ours) ||
	    !page_ours(given, &usual->ours, &ours))
		return true;
	*estimate = (struct gb_paged_estimate){
		.fits = true,
		.context = in_ram.context,
		.offer = in_ram.offer,
		.on_disk = ours.matrices + ours.experts - ours.experts_held,
	};
	if (!given->speeds.disk || !in_ram.ours.decode)
		return true;
	if (given->history.paged_ours.decode) {
		estimate->measured = true;
		estimate->ours = gb_corrected(given->history.paged_ours,
					      empty->speed[GB_HITS_EXPECTED], in_ram.ours);
		estimate->engine = gb_corrected(given->history.paged_engine, empty->engine_speed,
						in_ram.engine);
		return true;
	}

	needs = gb_needs_at(&given->needs, in_ram.context);
	load = gb_load_of(given, &needs, GB_USUAL);
	usual->ours.paged = true;
	usual->ours.lent = 0;
	in_ram.ours.decode =
		gb_decode_ours(&load, &usual->ours,
			       gb_hit_rate(gb_share_cached(&usual->ours), gb_locality_of(given)));
	engine = page_engine(given, &usual->engine);
	estimate->ours = rates_with(given, &load, &ours, in_ram.ours);
	estimate->engine = rates_with(given, &load, &engine, in_ram.engine);
	return true;
}
