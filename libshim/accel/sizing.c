/* The fast path as a shrinker: says how much VRAM it wants, and shares out what it is given. */
#include <float.h>

#include "accel/accel.h"
#include "accel/paged.h"
#include "accel/state.h"
#include "balance/graphs.h"
#include "balance/state.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "budget/shrinker.h"
#include "memory/disk.h"
#include "memory/extent.h"

struct buffer_sizes {
	size_t of[GB_STAGED_KINDS];
	bool paged[GB_STAGED_KINDS];
};

/*
 * By device: VRAM that is held for the buffers through which the disk is read. Those are made at
 * the first launch, and the program could take their room before it.
 */
static struct gb_arena deposits[GB_MAX_DEVICES];

static size_t shortfall(const struct gb_device *dev, const struct gb_arena *arena, size_t size)
{
	return sub_floor(round_up(size, dev->granule), arena->size);
}

static enum gb_staged kind_of(enum gb_role role)
{
	return role == GB_ROLE_MATRIX ? GB_STAGED_MATRICES : GB_STAGED_EXPERTS;
}

static size_t largest_staged(const struct gb_device *dev, enum gb_role role)
{
	if (role != GB_ROLE_MATRIX && role != GB_ROLE_EXPERTS)
		return 0;
	return sub_floor(gb_largest_buffer(dev->budget, role == GB_ROLE_EXPERTS),
			 gb_stage_buffer_size(&(struct gb_tensor){ 0 }));
}

/* What is on disk needs its buffer even if the budget has shrunk since it went there. */
static void make_room_for(struct buffer_sizes *sizes, const struct gb_device *dev,
			  const struct gb_weight *weight)
{
	const struct gb_tensor *tensor = weight->tensor;
	enum gb_staged kind = kind_of(tensor->role);

	if (weight->paged || (tensor->size && tensor->size <= largest_staged(dev, tensor->role)))
		sizes->of[kind] = max_size(sizes->of[kind], gb_stage_buffer_size(tensor));
	sizes->paged[kind] |= weight->paged;
}

static unsigned int buffers_wanted(const struct gb_device *dev, enum gb_staged kind, size_t size)
{
	return gb_buffer_count(dev->budget, kind == GB_STAGED_EXPERTS, size);
}

static size_t table_bytes(const struct gb_model *model)
{
	size_t bytes = 0;

	gb_for_each_bank(bank, model)
		bytes += gb_bank_table_bytes(bank);
	return bytes;
}

static size_t stage_shortfall(const struct gb_stage *stage, const struct gb_device *dev,
			      size_t size, unsigned int count)
{
	size_t bytes = 0;

	for (unsigned int i = 0; i < count; i++)
		bytes += shortfall(dev, &stage->buffers[i].arena, size);
	return bytes;
}

static size_t stage_needs(const struct gb_accel *accel, const struct gb_device *dev,
			  const struct buffer_sizes *sizes, enum gb_staged kind)
{
	return stage_shortfall(&accel->stages[kind], dev, sizes->of[kind],
			       buffers_wanted(dev, kind, sizes->of[kind]));
}

static size_t held_by(struct gb_accel *accel)
{
	size_t bytes = accel->helpers.common.size + accel->verify.arena.size;

	gb_for_each_stage(stage, accel)
		for (int i = 0; i < GB_STAGE_BUFFERS; i++)
			bytes += stage->buffers[i].arena.size;
	gb_for_each_model(model, accel->models) {
		bytes += model->tables.size;
		gb_for_each_bank(bank, model)
			bytes += gb_bank_held(bank);
	}
	return bytes;
}

static struct gb_model *model_of(const struct gb_accel *accel, const struct gb_region *region)
{
	gb_for_each_model(model, accel->models)
		if (model->region == region)
			return model;
	return NULL;
}

static bool may_serve(const struct gb_accel *accel, const struct gb_region *region)
{
	return region && region->layout && region->trust != GB_TRUST_NONE && !region->freed &&
	       !region->dev->integrated && (!accel->ctx || accel->ctx == region->ctx);
}

/* What @slots cost beyond what the bank cannot give back. */
static size_t extra_cost(const struct gb_bank *bank, size_t slots, size_t granule)
{
	return sub_floor(gb_bank_cost(bank, slots, granule), gb_bank_held(bank));
}

static void add_needs(struct gb_demand *needs, struct buffer_sizes *sizes,
		      const struct gb_accel *accel, const struct gb_region *region)
{
	struct gb_model *known = model_of(accel, region);
	struct gb_model *model = known ? known : gb_model_new(region);
	const struct gb_device *dev = region->dev;

	if (!model)
		return;
	gb_for_each_weight(weight, model)
		make_room_for(sizes, dev, weight);
	needs->expert_buffers += shortfall(dev, &model->tables, table_bytes(model));
	gb_for_each_bank(bank, model) {
		needs->cache = accel->cache_wanted || !accel->experts_foreign;
		needs->expert_buffers += extra_cost(bank, bank->floor, dev->granule);
	}
	if (!known)
		gb_model_free(model);
}

static void require(struct gb_demand *needs, size_t *buffers)
{
	needs->required += *buffers;
	*buffers = 0;
}

static struct gb_demand needs_of(struct gb_device *dev, const struct gb_region *incoming)
{
	struct gb_accel *accel = &gb_accels[dev->ordinal];
	struct gb_demand needs = { 0 };
	struct buffer_sizes sizes = { 0 };
	size_t common;

	gb_lock(&accel->lock);
	gb_for_each_described(region, dev)
		if (may_serve(accel, region))
			add_needs(&needs, &sizes, accel, region);
	if (may_serve(accel, incoming))
		add_needs(&needs, &sizes, accel, incoming);

	common = shortfall(dev, &accel->helpers.common, sizeof(struct gb_common)) +
		 shortfall(dev, &accel->verify.arena, gb_verify_size(&accel->verify));
	if (sizes.of[GB_STAGED_MATRICES])
		needs.dense_buffers = common + stage_needs(accel, dev, &sizes, GB_STAGED_MATRICES);
	if (needs.cache || sizes.of[GB_STAGED_EXPERTS])
		needs.expert_buffers += common + stage_needs(accel, dev, &sizes, GB_STAGED_EXPERTS);
	if (sizes.paged[GB_STAGED_MATRICES])
		require(&needs, &needs.dense_buffers);
	if (sizes.paged[GB_STAGED_EXPERTS])
		require(&needs, &needs.expert_buffers);

	needs.held = held_by(accel);
	needs.settled = accel->lending.settled;
	gb_for_each_model(model, accel->models)
		gb_for_each_bank(bank, model)
			needs.yielding += gb_bank_size(bank) - gb_bank_held(bank);
	gb_unlock(&accel->lock);
	return needs;
}

static size_t largest(const struct gb_region *region, enum gb_role role)
{
	bool served = may_serve(&gb_accels[region->dev->ordinal], region) && gb_cu.cuLaunchHostFunc;

	return served ? largest_staged(region->dev, role) : 0;
}

static bool has_matrices(const struct gb_region *region)
{
	return gb_layout_has(region->layout, GB_ROLE_MATRIX) ||
	       gb_layout_has(region->layout, GB_ROLE_UNIQUE) ||
	       gb_layout_has(region->layout, GB_ROLE_EXPERTS);
}

static void note_move(const struct gb_model *model)
{
	size_t spilled = 0, drafting = 0;

	gb_graph_generation++;
	gb_for_each_weight(weight, model) {
		spilled += weight->spilled;
		drafting += weight->spilled && weight->tensor->drafts;
	}
	gb_debug("of the weights at %#llx, %zu tensors have spilled, %zu of them for drafting",
		 (unsigned long long)model->region->range.start, spilled, drafting);
}

static void adopt(struct gb_accel *accel, struct gb_region *region)
{
	struct gb_model *model;

	/* Kernels are running, and the engine has not called it weights. Plan without a cache. */
	if (region->trust == GB_TRUST_EXPECTED) {
		region->trust = GB_TRUST_NONE;
		if (has_matrices(region))
			gb_rebalance_soon(region->dev);
		return;
	}
	if (!gb_region_spilled(region, 0, region->size) || gb_region_enter(region))
		return;
	model = gb_model_new(region);
	if (model && (accel->ctx || gb_accel_start(accel, region->dev, region->ctx))) {
		gb_paged_adopt(&accel->helpers, model);
		model->next = accel->models;
		accel->models = model;
		note_move(model);
	} else if (model) {
		gb_model_free(model);
	}
	gb_pop_context();
}

static size_t useful_slots(const struct gb_bank *bank)
{
	return bank->table.head ? min_size(bank->spilled, bank->limit) : 0;
}

/* One fraction of every bank's entries, but not less than its floor. */
static size_t slots_at(const struct gb_bank *bank, double fraction)
{
	size_t useful = useful_slots(bank);

	if (fraction <= 0)
		return 0;
	return clamp_size((size_t)((double)bank->spilled * fraction), bank->floor, useful);
}

static size_t cost_at(const struct gb_accel *accel, double fraction, size_t granule)
{
	size_t bytes = 0;

	gb_for_each_model(model, accel->models)
		gb_for_each_bank(bank, model)
			bytes += extra_cost(bank, slots_at(bank, fraction), granule);
	return bytes;
}

/* The largest fraction that @spare pays for; 0 if not even the floors fit. */
static double affordable(const struct gb_accel *accel, size_t spare, size_t granule)
{
	double low = 0, high = 2;

	for (int i = 0; i < 32; i++) {
		double middle = (low + high) / 2;

		if (cost_at(accel, middle, granule) <= spare)
			low = middle;
		else
			high = middle;
	}
	return low;
}

static void shrink_banks(struct gb_accel *accel, size_t spare, size_t granule)
{
	double fraction = affordable(accel, spare, granule);

	gb_for_each_model(model, accel->models)
		gb_for_each_bank(bank, model)
			gb_bank_shrink(bank, &accel->helpers, slots_at(bank, fraction), granule);
}

static void grow_banks(struct gb_accel *accel, struct gb_device *dev, size_t spare)
{
	double fraction = affordable(accel, spare, dev->granule);

	gb_for_each_model(model, accel->models) {
		gb_for_each_bank(bank, model) {
			size_t slots = slots_at(bank, fraction), before = bank->slots;

			/* The floor in chunks of its own, so that the rest can be given back. */
			gb_bank_grow(bank, &accel->helpers, dev, min_size(slots, bank->floor));
			gb_bank_grow(bank, &accel->helpers, dev, slots);
			gb_graph_generation += before < bank->floor && bank->slots > before;
			if (bank->slots != before)
				gb_info("the expert cache holds %zu of %u experts of %s",
					bank->slots, bank->spilled,
					GB_SIZE(gb_bank_slot_bytes(bank)));
		}
	}
}

/* Takes @cost out of @spare, and out of the cache if that has it now. False if it is too much. */
static bool pay(struct gb_accel *accel, const struct gb_device *dev, size_t *spare, size_t cost)
{
	if (!cost || cost > *spare)
		return false;
	*spare -= cost;
	shrink_banks(accel, *spare, dev->granule);
	return true;
}

static void grow_arena(struct gb_accel *accel, struct gb_device *dev, size_t *spare,
		       struct gb_arena *arena, size_t size)
{
	if (pay(accel, dev, spare, shortfall(dev, arena, size)))
		gb_graph_generation += gb_arena_grow(arena, dev, size);
}

static void make_tables(struct gb_accel *accel, struct gb_device *dev, size_t *spare,
			struct gb_model *model)
{
	size_t size = table_bytes(model), spilled = 0;
	CUdeviceptr addr;

	gb_for_each_bank(bank, model) {
		if (bank->entries > GB_NEWS_ENTRIES)
			return;
		spilled += bank->spilled;
	}
	if (!spilled || model->banks->table.head)
		return;
	grow_arena(accel, dev, spare, &model->tables, size);
	addr = model->tables.base;
	if (model->tables.size < size ||
	    gb_cu.cuMemsetD8Async(addr, 0, size, accel->helpers.side) ||
	    gb_cu.cuStreamSynchronize(accel->helpers.side))
		return;
	gb_for_each_bank(bank, model) {
		gb_bank_set_table(bank, &accel->helpers, addr);
		addr += gb_bank_table_bytes(bank);
	}
}

/* Leaves @kept of @spare alone. */
static void grow_stage(struct gb_accel *accel, struct gb_device *dev, size_t *spare, size_t kept,
		       struct gb_stage *stage, size_t size)
{
	unsigned int least = gb_least_buffers(stage->kind == GB_STAGED_EXPERTS);
	unsigned int count = buffers_wanted(dev, stage->kind, size);

	while (count >= least && stage_shortfall(stage, dev, size, count) + kept > *spare)
		count--;
	for (unsigned int i = 0; count >= least && i < count; i++)
		grow_arena(accel, dev, spare, &stage->buffers[i].arena, size);

	stage->count = least;
	while (stage->count < GB_STAGE_BUFFERS &&
	       stage->buffers[stage->count].arena.size >= max_size(stage->buffers[0].arena.size, 1))
		stage->count++;
}

static bool cache_wants_more(const struct gb_accel *accel)
{
	gb_for_each_model(model, accel->models)
		gb_for_each_bank(bank, model)
			if (bank->slots && bank->slots < useful_slots(bank))
				return true;
	return false;
}

/* What is on disk cannot be read in place, so its buffers stay. Returns whether they are lent. */
static bool lend_buffers(struct gb_accel *accel, size_t *spare, const struct buffer_sizes *sizes)
{
	struct gb_lending *lending = &accel->lending;

	lending->lent = gb_may_lend(lending) && !sizes->paged[GB_STAGED_EXPERTS] &&
			(lending->lent || cache_wants_more(accel));
	if (lending->lent)
		*spare += gb_stage_release(&accel->stages[GB_STAGED_EXPERTS]);
	return lending->lent;
}

/* In order of worth, for when RAM is so short that there is not enough for them all. */
static void grow_buffers(struct gb_accel *accel, struct gb_device *dev, size_t *spare)
{
	struct buffer_sizes sizes = { 0 };
	size_t floors;

	gb_for_each_model(model, accel->models)
		gb_for_each_weight(weight, model)
			if (weight->spilled)
				make_room_for(&sizes, dev, weight);
	if (lend_buffers(accel, spare, &sizes))
		sizes.of[GB_STAGED_EXPERTS] = 0;
	/* Their VRAM was set aside at load, and another model's cache must not take it. */
	if (sizes.paged[GB_STAGED_MATRICES])
		grow_stage(accel, dev, spare, 0, &accel->stages[GB_STAGED_MATRICES],
			   sizes.of[GB_STAGED_MATRICES]);

	grow_arena(accel, dev, spare, &accel->verify.arena, gb_verify_size(&accel->verify));
	gb_for_each_model(model, accel->models)
		make_tables(accel, dev, spare, model);

	floors = cost_at(accel, DBL_MIN, dev->granule);
	if (floors > *spare)
		floors = 0;
	/* What is in RAM can do without a buffer, and what is on disk cannot. */
	for (int paged = 1; paged >= 0; paged--)
		gb_for_each_stage(stage, accel)
			if (sizes.paged[stage->kind] == paged)
				grow_stage(accel, dev, spare, floors, stage, sizes.of[stage->kind]);
}

/* Whole chunks go, and may come back only if it is to @grow. Returns how much is still lacking. */
static size_t fit_deposit(struct gb_device *dev, const struct gb_region *incoming, bool grow)
{
	struct gb_demand needs = needs_of(dev, incoming);
	struct gb_arena *deposit = &deposits[dev->ordinal];
	size_t size = sub_floor(needs.required, needs.yielding);

	if (!size)
		gb_arena_release(deposit);
	gb_arena_shrink(deposit, size);
	if (grow)
		gb_arena_grow(deposit, dev, size);
	return sub_floor(size, deposit->size);
}

static CUresult admit(struct gb_region *region)
{
	size_t lacking = region->cache_floor ? fit_deposit(region->dev, region, true) : 0;

	if (!lacking)
		return CUDA_SUCCESS;
	gb_error("weights on disk need %s more VRAM for the buffers through which they are read",
		 GB_SIZE(lacking));
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static void fit_buffers(struct gb_device *dev, size_t spare, bool grow)
{
	struct gb_accel *accel = &gb_accels[dev->ordinal];
	size_t before = dev->vram;

	gb_for_each_described(region, dev)
		if (grow && may_serve(accel, region) && !model_of(accel, region))
			adopt(accel, region);
	spare = sub_floor(spare, dev->vram - before);

	gb_for_each_model(model, accel->models)
		if (gb_model_locate(model))
			note_move(model);
	gb_for_each_stage(stage, accel)
		gb_stage_empty(stage);
	accel->latest = (struct gb_lookup){ 0 };
	if (!accel->ctx || gb_cu.cuCtxPushCurrent_v2(accel->ctx))
		return;
	shrink_banks(accel, spare, dev->granule);
	if (grow) {
		grow_buffers(accel, dev, &spare);
		grow_banks(accel, dev, spare);
	}
	gb_pop_context();
}

static void resize(struct gb_device *dev, size_t spare, bool grow)
{
	if (grow)
		gb_arena_release(&deposits[dev->ordinal]);
	fit_buffers(dev, spare, grow);
	if (dev->disk)
		fit_deposit(dev, NULL, true);
}

static void forget_model(struct gb_region *region)
{
	struct gb_accel *accel = &gb_accels[region->dev->ordinal];
	struct gb_model *model = model_of(accel, region), **link = &accel->models;
	bool alive;

	if (!model)
		return;
	gb_clerk_finish(accel->helpers.clerk);
	gb_for_each_stage(stage, accel)
		gb_stage_forget(stage, accel->models);
	while (*link != model)
		link = &(*link)->next;
	*link = model->next;
	gb_model_free(model);
	if (accel->models)
		return;

	alive = !gb_cu.cuCtxPushCurrent_v2(accel->ctx);
	gb_accel_stop(accel, alive);
	if (alive)
		gb_pop_context();
}

static void forget(struct gb_region *region)
{
	forget_model(region);
	if (region->cache_floor)
		fit_deposit(region->dev, NULL, false);
}

static void context_lost(CUcontext ctx)
{
	gb_for_each_accel(accel)
		if (ctx && accel->ctx == ctx)
			gb_accel_stop(accel, false);
}

void gb_accel_register(const struct gb_adapter *adapter)
{
	static const struct gb_shrinker shrinker = { needs_of, resize, admit, forget,
						     context_lost };

	if (gb_options.accel == GB_ACCEL_OFF)
		return;
	if (!gb_signatures_available()) {
		gb_notice_once("staging and the expert cache need driver 550 or later; spilled "
			       "weights will be read in place, which is slow");
		return;
	}
	gb_adapter = adapter;
	gb_lock(&gb_core_lock);
	gb_shrinkers[GB_CACHE_VRAM] = &shrinker;
	gb_largest_staged = largest;
	gb_unlock(&gb_core_lock);
}
