#include "accel/paged.h"

#include <string.h>

#include "accel/experts/guess.h"
#include "disk/pager.h"

/* Enough to keep every reader busy while a small matrix is used. */
#define READ_AHEAD (16 * MiB)
/*
 * A fast disk reads about this fraction of a tensor of experts while a batch copies and uses one.
 */
#define BATCH_AHEAD 4
/* A request looks at so many experts that nothing has asked for. The GPU is waiting for it. */
#define FILLED 32

/* The host functions. They may not call the driver, and take no lock but the pager's. */

static struct gb_pager *pager_of(const struct gb_weight *weight)
{
	return weight->model->region->pager;
}

/*
 * Every token reads every matrix, so recency would evict each just before its use. Instead the
 * same share of each is kept, and the disk has work all through the step.
 */
static void want_whole(const struct gb_weight *weight)
{
	const struct gb_model *model = weight->model;
	struct gb_pager *pager = pager_of(weight);
	size_t room = sub_floor(gb_pager_capacity(pager), 2 * model->region->cache_floor);
	double share = (double)room / (double)max_size(model->paged_matrices, room + 1);
	size_t kept = gb_is_dense(weight->tensor) ? (size_t)((double)weight->span * share) : 0;

	gb_pager_want(pager, weight->tensor->offset, kept, true);
	gb_pager_want(pager, weight->tensor->offset + kept, weight->span - kept, false);
}

/* What came next last time. Beside the kept shares, the cache has room for @cache_floor of it. */
static void want_ahead(const struct gb_weight *weight)
{
	size_t bytes = 0, room = weight->model->region->cache_floor;

	while (bytes < READ_AHEAD && (weight = weight->read_next)) {
		if (bytes && bytes + weight->span > room)
			return;
		want_whole(weight);
		bytes += weight->span;
	}
}

static void read_whole(void *data)
{
	struct gb_weight *weight = data;
	struct gb_model *model = weight->model;

	gb_pager_begin(pager_of(weight));
	want_whole(weight);
	gb_pager_fetch(pager_of(weight));

	if (model->last_read)
		model->last_read->read_next = weight;
	model->last_read = weight;
	want_ahead(weight);
	gb_pager_end(pager_of(weight));
}

static size_t offset_of(const struct gb_weight *weight, size_t expert)
{
	return weight->tensor->offset + expert * weight->tensor->stride;
}

static void want_misses(const struct gb_weight *weight)
{
	const struct gb_tensor *tensor = weight->tensor;

	for (size_t e = 0; e < tensor->experts; e++) {
		if (weight->model->errand->needs[e] == GB_NEEDS_NOTHING)
			continue;
		gb_pager_want(pager_of(weight), offset_of(weight, e), tensor->stride, true);
		gb_pager_hand_over(pager_of(weight), offset_of(weight, e), tensor->stride);
	}
}

/* Fills in @homes for an entry of @bank, which the cache is evicting. */
static void take_back(const struct gb_model *model, const struct gb_bank *bank, size_t entry,
		      u64 homes[GB_MAX_MEMBERS])
{
	memset(homes, 0, GB_MAX_MEMBERS * sizeof(*homes));
	gb_for_each_group(group, model) {
		if (group->bank != bank || entry - group->first >= bank->experts)
			continue;
		for (unsigned int m = 0; m < group->count; m++) {
			size_t offset = offset_of(group->members[m], entry - group->first);

			if (gb_pager_take_back(model->region->pager, offset, bank->strides[m]))
				homes[m] = model->region->range.start + offset;
		}
	}
}

/* False if the disk has no time for all of it. */
static bool read_ahead(const struct gb_group *group, size_t expert)
{
	bool whole = true;

	for (unsigned int m = 0; m < group->count; m++)
		whole &= gb_pager_guess(pager_of(group->lead), offset_of(group->members[m], expert),
					group->bank->strides[m]);
	return whole;
}

static void guess_ahead(const struct gb_group *group, struct gb_hunch hunch)
{
	group = gb_group_ahead(group, hunch.ahead);
	if (group && hunch.ahead < GB_AHEAD && hunch.expert < group->bank->experts)
		read_ahead(group, hunch.expert);
}

/* How much RAM is left once VRAM and RAM hold every expert; 0 if they cannot. */
static size_t surplus(const struct gb_model *model)
{
	size_t cached = 0;

	/* The pages at the ends of a cached expert stay in RAM as well. */
	gb_for_each_bank(bank, model)
		for (unsigned int m = 0; m < bank->count; m++)
			cached +=
				(bank->slots - bank->spares) * sub_floor(bank->strides[m], GB_PAGE);
	return sub_floor(cached, gb_pager_shortfall(model->region->pager));
}

/*
 * Where there is room for all experts, those that nothing has used yet are read while the disk is
 * idle. That takes one pass, and another after either cache has changed its size.
 */
static void fill_up(struct gb_model *model)
{
	struct gb_fill_up *pass = &model->fill_up;
	size_t room = surplus(model);

	if (room != pass->surplus)
		*pass = (struct gb_fill_up){ .surplus = room };
	for (int n = 0; room && n < FILLED && pass->group < model->group_count; n++) {
		const struct gb_group *group = &model->groups[pass->group];
		const volatile struct gb_news *news = group->bank->news;

		if (!gb_pager_has_room(model->region->pager))
			return;
		if (news && !news[group->first + pass->expert].cached &&
		    !read_ahead(group, pass->expert))
			return;
		pass->expert = (pass->expert + 1) % group->bank->experts;
		pass->group += !pass->expert;
	}
}

static void read_misses(void *data)
{
	const struct gb_group *group = data;
	struct gb_model *model = group->lead->model;
	struct gb_errand *errand = model->errand;

	gb_pager_begin(model->region->pager);
	for (unsigned int m = 0; m < group->count; m++)
		want_misses(group->members[m]);
	gb_pager_fetch(model->region->pager);
	for (size_t j = 0; j < GB_MAX_IDS; j++)
		if (errand->evicted[j])
			take_back(model, group->bank, errand->evicted[j] - 1, errand->homes[j]);
	for (size_t g = 0; g < GB_MAX_SPARES; g++)
		guess_ahead(group, errand->hunches[g]);
	fill_up(model);
	gb_pager_end(model->region->pager);
}

/* A batch is a scan, and reads each expert's tail too. Returns how much has to be read. */
static size_t want_for_batch(const struct gb_weight *weight, size_t expert, u8 need)
{
	size_t start = offset_of(weight, expert), stride = weight->tensor->stride;

	if (need == GB_NEEDS_ALL)
		return gb_pager_want(pager_of(weight), start, stride + GB_TAIL, false);
	return need == GB_NEEDS_TAIL ?
		       gb_pager_want(pager_of(weight), start + stride, GB_TAIL, false) :
		       0;
}

static bool was_needed(const struct gb_group *group, size_t expert)
{
	return group->last_needed.bits[expert / 32] >> expert % 32 & 1;
}

/* Notes the experts that a batch needs of a layer, and whether its last batch foretold most. */
static void note_batch(struct gb_model *model, struct gb_group *group)
{
	struct gb_expert_set now = { { 0 } };
	size_t count = 0, foretold = 0;

	for (size_t e = 0; e < group->bank->experts; e++) {
		if (model->errand->needs[e] != GB_NEEDS_ALL)
			continue;
		now.bits[e / 32] |= 1U << e % 32;
		foretold += was_needed(group, e);
		count++;
	}
	group->last_needed = now;
	model->batches_repeat = 4 * foretold >= 3 * count;
}

/*
 * A layer's tensors share their ids, so the next one's needs are known. Another layer's are
 * guessed to be those of its last batch. This asks for no more than the disk can read meanwhile,
 * because what is needed would queue behind it.
 */
static void want_next_batch(const struct gb_weight *weight)
{
	const struct gb_weight *next = weight->batched_next;
	size_t bytes = 0, most;

	if (!next || (next->group != weight->group && !weight->model->batches_repeat))
		return;
	most = max_size(READ_AHEAD, next->tensor->size / BATCH_AHEAD);
	for (size_t e = 0; e < next->tensor->experts && bytes < most; e++)
		if (was_needed(next->group, e))
			bytes += want_for_batch(next, e, GB_NEEDS_ALL);
}

static void look_ahead(struct gb_weight *weight)
{
	struct gb_model *model = weight->model;
	struct gb_weight *last = model->last_batched;

	/* A small batch has found all its experts in VRAM's cache, and says nothing of the next. */
	if (!memchr(model->errand->needs, GB_NEEDS_ALL, weight->tensor->experts))
		return;
	if (!last || last->group != weight->group)
		note_batch(model, weight->group);
	if (last)
		last->batched_next = weight;
	model->last_batched = weight;
	want_next_batch(weight);
}

static void read_batch(void *data)
{
	struct gb_weight *weight = data;

	gb_pager_begin(pager_of(weight));
	for (size_t e = 0; e < weight->tensor->experts; e++)
		want_for_batch(weight, e, weight->model->errand->needs[e]);
	gb_pager_fetch(pager_of(weight));
	if (weight->group)
		look_ahead(weight);
	gb_pager_end(pager_of(weight));
}

void gb_paged_adopt(struct gb_helpers *helpers, struct gb_model *model)
{
	model->errand = &helpers->mirror->errand;
	if (model->region->pager && model->bank_count && !helpers->clerk)
		helpers->clerk = gb_clerk_start(model->errand, &helpers->mirror_on_gpu->errand,
						read_misses, helpers->side);
}

/* A request changes the pager's table, which the guesses and gb_return may still be using. */
static CUresult clear_the_way(const struct gb_helpers *helpers, const struct gb_turn *turn)
{
	if (turn->aside->guessing.loose)
		gb_guess_halt(helpers, turn->stream);
	return gb_aside_join(turn->aside, turn->stream);
}

CUresult gb_paged_copy(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       CUdeviceptr dst, struct gb_weight *weight)
{
	struct gb_paged_copy copy = { { (u8 *)dst, (const u8 *)weight->addr, weight->span },
				      gb_model_paging(weight->model) };
	CUresult err = clear_the_way(helpers, turn);

	if (!err)
		err = gb_cu.cuLaunchHostFunc(turn->stream, read_whole, weight);
	return err ? err : gb_helper_launch(helpers, GB_COPY_PAGED, turn->stream, &copy);
}

/* A request for which no stream waits could be taken for the answer to the next. */
static CUresult ask_and_read(const struct gb_helpers *helpers, const struct gb_turn *turn,
			     struct gb_ask ask, void (*read)(void *data), void *data)
{
	CUresult err;

	ask.errand = &helpers->mirror_on_gpu->errand;
	err = gb_helper_launch(helpers, GB_ASK, turn->stream, &ask);
	if (err || !ask.request)
		return err ? err : gb_cu.cuLaunchHostFunc(turn->stream, read, data);
	err = gb_clerk_await(helpers->clerk, turn->stream);
	if (err)
		turn->aside->lapse = err;
	return err;
}

static CUresult exchange(const struct gb_helpers *helpers, enum gb_helper kernel, CUstream stream,
			 const struct gb_group *group, bool last)
{
	struct gb_exchange how = { gb_group_filling(group), group->bank->table.entry_in,
				   &helpers->mirror_on_gpu->errand,
				   last ? gb_pager_receipt(pager_of(group->lead)) : NULL };

	return gb_helper_launch(helpers, kernel, stream, &how);
}

static CUresult fetch(const struct gb_helpers *helpers, const struct gb_turn *turn,
		      struct gb_group *group, struct gb_ask ask, bool last)
{
	CUresult err;

	ask.head = group->bank->table.head;
	ask.entry_in = group->bank->table.entry_in;
	ask.gather.experts = group->bank->experts;
	err = ask_and_read(helpers, turn, ask, read_misses, group);
	return err ? err : exchange(helpers, GB_EXCHANGE, turn->stream, group, last);
}

/* A prompt's layers are so far apart that the clerk would be asleep. */
CUresult gb_paged_admit(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_group *group)
{
	CUresult err = clear_the_way(helpers, turn);

	return err ? err : fetch(helpers, turn, group, (struct gb_ask){ 0 }, true);
}

/*
 * gb_route has halted the guesses, and came after the last gb_return. To tell the host of the next
 * guesses, the layer has to wait for their choice, which is no use if the disk is not read.
 */
CUresult gb_paged_fetch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_group *group, bool chosen, bool taken)
{
	struct gb_ask ask = { .request = helpers->clerk ? group : NULL };
	CUresult err = gb_side_stream_join(&turn->aside->guessing, turn->stream);

	if (!err && chosen && !surplus(group->lead->model)) {
		ask.forecast = helpers->forecast;
		err = gb_side_stream_join(&turn->aside->upkeep, turn->stream);
	}
	return err ? err : fetch(helpers, turn, group, ask, !taken);
}

CUresult gb_paged_return(const struct gb_helpers *helpers, CUstream stream,
			 const struct gb_group *group)
{
	return exchange(helpers, GB_RETURN, stream, group, true);
}

CUresult gb_paged_gather(const struct gb_helpers *helpers, const struct gb_turn *turn,
			 struct gb_weight *weight, const struct gb_gather *gather)
{
	struct gb_ask ask = { .gather = *gather };
	CUresult err = clear_the_way(helpers, turn);

	return err ? err : ask_and_read(helpers, turn, ask, read_batch, weight);
}
