#include "balance/paging.h"

#include "balance/state.h"
#include "base/stats.h"
#include "budget/gate.h"
#include "cuda/captures.h"
#include "cuda/unseen.h"
#include "memory/extent.h"
#include "policy/sizes.h"

/* The use of further tensors in one launch goes unnoted. */
#define MOST_TENSORS 48
/* Memory that nobody is waiting for moves once this fraction of the budget is misplaced. */
#define MISPLACED_SHARE 32
/* It does so for at most so many budgets at once, and then for this fraction of the clock. */
#define MOST_DEBT 2
#define TIDYING_SHARE 16
/* A graph's weights are streamed if they would spill with this fraction of the budget gone. */
#define GRAPH_MARGIN_SHARE 4

struct named {
	struct gb_live_tensor *tensor;
	struct gb_device *dev;
	struct gb_operand *input; /* or NULL */
	enum gb_access access;
	bool returned;
};

struct naming {
	struct named list[MOST_TENSORS];
	size_t count;
	size_t fresh; /* bytes of the tensors that have just been allocated */
	bool captured;
};

/* One device's. */
static struct pager {
	uint64_t reviewed;
	size_t debt, waste; /* see may_tidy() */
	bool missed;	    /* since then, something has been streamed or read in place */
	size_t wanted;	    /* bytes that the work in hand waits for */
	bool graphs_moved;  /* what graphs use may be outside VRAM, or outranked */
	bool has_graphs, ranks_are_old;
} pagers[GB_MAX_DEVICES];

atomic_uint gb_paging_followers;

static bool is_spilled(const struct gb_extent *extent)
{
	return extent->backing.tier != &gb_tier_vram;
}

static struct gb_use_clock *clock_of(struct gb_device *dev)
{
	dev->clock.window = dev->budget / 2;
	dev->clock.total = gb_ranking_size(&dev->ranking);
	return &dev->clock;
}

/* The extent that holds the first byte of @rest, which then starts after it; or NULL. */
static struct gb_extent *next_extent(struct gb_range *rest, size_t *part)
{
	struct gb_region *region = rest->size ? gb_region_find_paged(rest->start) : NULL;
	struct gb_extent *extent;

	if (!region)
		return NULL;
	extent = gb_extent_at(region, rest->start - region->range.start);
	*part = min_size(rest->size,
			 region->range.start + extent->offset + extent->size - rest->start);
	*rest = (struct gb_range){ rest->start + *part, rest->size - *part };
	return extent;
}

static size_t spilled_in(struct gb_range rest)
{
	const struct gb_extent *extent;
	size_t bytes = 0, part;

	while ((extent = next_extent(&rest, &part)))
		bytes += is_spilled(extent) ? part : 0;
	return bytes;
}

static enum gb_access access_to(const struct gb_operand *input, const struct gb_device *dev)
{
	if (input->range.size <= gb_largest_streamed(dev->budget))
		return GB_ACCESS_INPUT;
	return input->reread ? GB_ACCESS_REPEATED : GB_ACCESS_LARGE;
}

static void add(struct naming *naming, struct gb_live_tensor *tensor, struct gb_operand *input,
		enum gb_access access)
{
	const struct gb_region *region = gb_region_find_paged(tensor->range.start);

	/* What cannot move is an activation from the driver's pool. */
	naming->fresh += region ? 0 : tensor->range.size;
	/* An integrated GPU reads all its memory equally fast. */
	if (!region || region->dev->integrated || naming->count == MOST_TENSORS)
		return;
	if (input)
		access = input->access = access_to(input, region->dev);
	naming->list[naming->count++] =
		(struct named){ tensor, region->dev, input, access,
				gb_use_tensor(clock_of(region->dev), &tensor->use, access) };
	naming->fresh +=
		gb_use_is_fresh(&region->dev->clock, &tensor->use) ? tensor->range.size : 0;
}

static bool holds(const struct gb_live_tensor *tensor, struct gb_range part)
{
	size_t offset = part.start - tensor->range.start;

	return offset < tensor->range.size && part.size <= tensor->range.size - offset;
}

/* A word that is no pointer at all would keep a tensor hot in every launch. */
static bool is_believed(const struct gb_live_tensor *tensor, CUdeviceptr word)
{
	const struct gb_region *region;

	if (word == tensor->range.start)
		return true;
	region = gb_use_believes(word) ? gb_region_find_paged(word) : NULL;
	return region && (tensor->whole || gb_use_is_fresh(&region->dev->clock, &tensor->use));
}

/* Whatever is believed about its use, the word may be a pointer through which it is written. */
static void add_word(struct naming *naming, const struct gb_work *work, CUdeviceptr word,
		     uint64_t serial)
{
	struct gb_live_tensor *tensor = gb_tensor_find((struct gb_range){ word, 1 });

	if (!tensor)
		return;
	tensor->named = serial;
	if (tensor->noted == serial || (word != work->output.start && !is_believed(tensor, word)))
		return;
	tensor->noted = serial;
	for (size_t i = 0; i < work->input_count; i++)
		if (work->inputs[i].range.size && holds(tensor, work->inputs[i].range))
			return;
	/* No report says that an allocation holds new activations, but a product's writing it does.
	 */
	if (tensor->whole && work->input_count && word == work->output.start)
		tensor->use = (struct gb_tensor_use){ .size = tensor->range.size,
						      .born = tensor->use.used,
						      .used = tensor->use.used };
	add(naming, tensor, NULL, work->access);
}

static void add_input(struct naming *naming, struct gb_operand *input)
{
	struct gb_live_tensor *tensor = gb_tensor_find(input->range);

	input->barrier = gb_last_barrier();
	if (!tensor || !holds(tensor, input->range))
		return;
	input->written = max_size(tensor->named, input->barrier);
	add(naming, tensor, input, GB_ACCESS_INPUT);
}

static bool overruns_a_tensor(struct gb_range range)
{
	const struct gb_live_tensor *tensor = gb_tensor_find(range);

	return tensor && !holds(tensor, range);
}

/* It is asked for only once in a window, as there may be no pause, or no RAM to make way into. */
static void want(struct gb_extent *extent, const struct gb_use_clock *clock)
{
	if (extent->asked && clock->now - extent->asked < clock->window)
		return;
	extent->asked = clock->now;
	pagers[extent->region->dev->ordinal].wanted += extent->size;
}

static void use_extents(const struct named *named, enum gb_use_kind kind, bool captured)
{
	struct pager *pager = &pagers[named->dev->ordinal];
	struct gb_use_clock *clock = &named->dev->clock;
	struct gb_range rest = named->tensor->range;
	uint64_t before = clock->now;
	struct gb_extent *extent;
	size_t part, spilled = 0;

	while ((extent = next_extent(&rest, &part))) {
		gb_use_extent(clock, &extent->use, extent->size, is_spilled(extent),
			      &named->tensor->use, kind);
		/* An output matrix is too large to be streamed, and so costs more to spill. */
		if (kind == GB_USE_DENSE && named->access == GB_ACCESS_LARGE)
			gb_use_keep_longest(&extent->use);
		extent->use.in_graph |= captured;
		spilled += is_spilled(extent) ? part : 0;
		if (kind == GB_USE_WORK && is_spilled(extent))
			want(extent, clock);
	}
	gb_use_done(clock, &named->tensor->use, spilled, before);
	pager->missed |= spilled && kind != GB_USE_WORK;
	pager->ranks_are_old = true;
	pager->has_graphs |= captured;
	pager->graphs_moved |= captured;
}

/*
 * A graph copies those of its weights that may spill later, at a cost of ring and time. The others
 * are read in place, and are made the last to leave.
 */
static bool secure_for_graph(const struct gb_device *dev, struct gb_range range)
{
	size_t safe = sub_floor(dev->ranking.held[GB_VRAM], dev->budget / GRAPH_MARGIN_SHARE), part;
	struct gb_range rest = range;
	struct gb_extent *extent;

	while ((extent = next_extent(&rest, &part)))
		if (extent->piece.size && gb_ranking_start(&dev->ranking, &extent->piece) >= safe)
			return false;
	while ((extent = next_extent(&range, &part)))
		gb_use_keep_longest(&extent->use);
	return true;
}

static void use(const struct naming *naming, const struct named *named)
{
	struct gb_live_tensor *tensor = named->tensor;
	struct gb_operand *input = named->input;
	size_t size = tensor->range.size;
	enum gb_use_kind kind = gb_use_kind_of(&named->dev->clock, &tensor->use, named->access,
					       input ? input->range.size : size, naming->fresh);

	/* To page in what cannot stay would push everything else out, for each launch. */
	if (kind == GB_USE_WORK && size > named->dev->budget / 2)
		kind = GB_USE_OTHER;
	use_extents(named, kind, naming->captured);
	if (input) {
		input->outside = kind != GB_USE_WORK ? spilled_in(input->range) : 0;
		input->may_spill = naming->captured && kind != GB_USE_WORK && tensor->use.number &&
				   !input->outside && !secure_for_graph(named->dev, input->range);
	} else if (kind != GB_USE_WORK && named->returned && !naming->captured &&
		   (named->access == GB_ACCESS_ONCE || !gb_use_is_sparse(size, naming->fresh))) {
		gb_stats.in_place_bytes += spilled_in(tensor->range);
	}
}

static bool is_vacant(const struct gb_extent *extent)
{
	struct gb_range range = { gb_extent_address(extent), extent->size };
	bool vacant;

	gb_lock(&gb_tensors_lock);
	vacant = !gb_tensor_find(range);
	gb_unlock(&gb_tensors_lock);
	return vacant;
}

static void rerank_extent(struct gb_extent *extent, const struct gb_use_clock *clock, bool tidies)
{
	struct gb_situation situation = {
		.spilled = is_spilled(extent),
		.vacant = gb_use_is_resting(clock, &extent->use) && is_vacant(extent),
		.waits = is_spilled(extent) && !tidies && !extent->asked,
	};
	struct gb_standing standing = gb_use_standing(clock, &extent->use, situation);

	if (!is_spilled(extent))
		extent->asked = 0;
	if (standing.rank == extent->rank && standing.age == extent->age)
		return;
	extent->rank = standing.rank;
	extent->age = standing.age;
	gb_extent_rank(extent);
}

/* Unless it @tidies, no weights come back: in a VAE they would take what its next layer needs. */
static void rerank(struct gb_device *dev, bool tidies)
{
	const struct gb_use_clock *clock = clock_of(dev);

	pagers[dev->ordinal].ranks_are_old = false;
	gb_for_each_region(region, dev)
		if (region->paged)
			gb_for_each_extent(extent, region)
				rerank_extent(extent, clock, tidies);
}

/* The bytes that are outside VRAM, and outrank some that are in it or could have what is free. */
static size_t misplaced(const struct gb_device *dev)
{
	size_t unused =
		sub_floor(dev->budget, dev->vram + dev->slack + GB_PAGED_EXTENTS * dev->extent);
	size_t end = dev->ranking.held[GB_VRAM] + unused, bytes = 0;
	const struct gb_piece *piece;

	while ((piece = gb_ranking_misplaced(&dev->ranking, 0, &end, GB_VRAM)))
		bytes += piece->size;
	return bytes;
}

/* Whatever the ranks do, such moves stay a small part of the traffic. */
static bool may_tidy(struct gb_device *dev)
{
	struct pager *pager = &pagers[dev->ordinal];
	size_t bytes = misplaced(dev);

	/* A little adds up if it goes on. A single extent may only be lying across the cut. */
	pager->waste = bytes > GB_PAGED_EXTENTS * dev->extent ? pager->waste + bytes : 0;
	if ((bytes < dev->budget / MISPLACED_SHARE && pager->waste < dev->clock.window) ||
	    pager->debt > MOST_DEBT * dev->budget)
		return false;
	pager->waste = 0;
	pager->debt += bytes;
	return true;
}

static bool review(struct gb_device *dev)
{
	struct pager *pager = &pagers[dev->ordinal];
	uint64_t elapsed = dev->clock.now - pager->reviewed;

	if (!pager->missed || elapsed <= dev->clock.window / 2)
		return false;
	pager->debt = sub_floor(pager->debt, elapsed / TIDYING_SHARE);
	pager->reviewed = dev->clock.now;
	pager->missed = false;
	rerank(dev, true);
	return may_tidy(dev);
}

static void act(struct gb_device *dev)
{
	struct pager *pager = &pagers[dev->ordinal];
	bool tidies = review(dev);

	if (!tidies && !pager->wanted)
		return;
	if (!tidies)
		rerank(dev, false);
	dev->asked = tidies ? 0 : dev->asked + pager->wanted;
	gb_rebalance_soon(dev);
	pager->graphs_moved = pager->has_graphs;
	pager->wanted = 0;
}

static void announce_briefly(CUstream stream, bool closed)
{
	gb_lock(&gb_tensors_lock);
	gb_submission_begin(stream, closed);
	gb_unlock(&gb_tensors_lock);
}

static bool names_nothing(const struct gb_work *work)
{
	return !work->word_count && !work->output.size && (work->known || !work->input_count);
}

void gb_paging_announce(const struct gb_work *work)
{
	struct naming naming;
	uint64_t serial;
	bool closed;

	/* A hook can be re-entered from inside the gate, where it must not wait for gb_core_lock.
	 */
	if (gb_gate_is_held() || names_nothing(work)) {
		announce_briefly(work->stream, work->closed && !gb_gate_is_held());
		return;
	}
	naming.count = naming.fresh = 0;
	naming.captured = gb_any_capture_open() && gb_stream_capturing(work->stream);
	gb_lock(&gb_core_lock);
	closed = work->closed && !(work->input_count && !work->known && gb_unseen_worker());
	gb_lock(&gb_tensors_lock);
	serial = gb_submission_begin(work->stream, closed && !overruns_a_tensor(work->output));
	for (size_t i = 0; !work->known && i < work->input_count; i++)
		add_input(&naming, &work->inputs[i]);
	if (work->output.size)
		add_word(&naming, work, work->output.start, serial);
	for (size_t i = 0; i < work->word_count; i++)
		add_word(&naming, work, work->words[i], serial);
	for (size_t i = 0; i < naming.count; i++)
		use(&naming, &naming.list[i]);
	gb_unlock(&gb_tensors_lock);
	for (size_t i = 0; i < naming.count; i++)
		act(naming.list[i].dev);
	gb_unlock(&gb_core_lock);
}

void gb_paging_before_allocating(struct gb_device *dev)
{
	struct pager *pager = &pagers[dev->ordinal];

	if (pager->ranks_are_old)
		rerank(dev, false);
	pager->graphs_moved = pager->has_graphs;
}

void gb_paging_replay(void)
{
	if (gb_gate_is_held())
		return;
	gb_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		struct pager *pager = &pagers[dev->ordinal];

		dev->clock.replayed = ++dev->clock.now;
		if (!pager->graphs_moved)
			continue;
		pager->graphs_moved = false;
		rerank(dev, true);
		if (misplaced(dev))
			gb_rebalance_soon(dev);
	}
	gb_unlock(&gb_core_lock);
}
