#include "cost/estimate.h"

#include <stdlib.h>

/* The shares of a nominal speed that kernels reach. */
#define VRAM_EFFICIENCY 0.61
#define IN_PLACE_EFFICIENCY 0.78
#define CPU_EFFICIENCY 0.75

/* Seconds for each layer: its small kernels, and the cache's. */
#define GPU_LAYER 68e-6
#define CACHED_LAYER 20e-6
/* Of the misses' time or the GPU's, whichever is less: what the guesses save. */
#define GUESSED 0.35

/* The CPU's own speed is not measured, so its work is counted in bytes of RAM. */
#define CPU_LAYER 18e6	/* a round trip, and the threads' barriers, for a layer of experts */
#define CPU_COLUMN 0.5	/* of a matrix, to multiply it by one token */
#define CPU_ATTENTION 2 /* times a head's KV cache, for each query head */
/* Seconds. A desktop's RAM is slower than a server's, but its cores are not. */
#define SLOWEST_CPU_LAYER 270e-6

/* The estimates are rough, and a user forgives a missed gain sooner than a loss. */
#define LEAST_GAIN 1.1
#define MAX_LOCALITY 4

/*
 * Told of all memory, llama.cpp would pin it all for a context. So it is offered what it would need
 * with the context that the real card gets, and this for what the header does not show.
 */
#define OFFER_SLACK GiB

/* One token for each sequence. */
struct step {
	const struct gb_gguf *model;
	const struct gb_needs *needs;
	const struct gb_speeds *speeds;
	double tokens;
	double used;   /* the share of the experts that it reads */
	double filled; /* and of the KV cache */
};

static double power(double base, size_t exponent)
{
	double result = 1;

	while (exponent--)
		result *= base;
	return result;
}

static double ratio(size_t part, size_t whole)
{
	return part < whole ? (double)part / (double)whole : 1;
}

static double share_used(const struct gb_gguf *model, size_t sequences)
{
	return model->experts_used ?
		       1 - power(1 - ratio(model->experts_used, model->experts), sequences) :
		       1;
}

/* The fewer of its experts a token uses, the more a trained model keeps to the same ones. */
static size_t locality(const struct gb_gguf *model)
{
	size_t root = 1;

	while (root < MAX_LOCALITY &&
	       (root + 1) * (root + 1) * model->experts_used <= model->experts)
		root++;
	return root;
}

static double bytes_read(const struct step *step, size_t weights, size_t experts, size_t kv)
{
	return (double)weights + step->used * (double)experts + step->filled * (double)kv;
}

static double layers_of(const struct step *step, size_t experts)
{
	return experts ? (double)step->model->layers * ratio(experts, step->needs->experts) : 0;
}

static double all_in_vram(const struct step *step)
{
	const struct gb_needs *needs = step->needs;
	size_t dense = sub_floor(needs->weights.size, needs->experts + needs->unread);

	return bytes_read(step, dense, needs->experts, needs->kv) /
		       (VRAM_EFFICIENCY * (double)step->speeds->vram) +
	       GPU_LAYER * (double)step->model->layers;
}

static double larger(double a, double b)
{
	return a > b ? a : b;
}

/* Of the first layer that attends. */
static double queries_per_head(const struct gb_gguf *model)
{
	for (size_t layer = 0; layer < model->layers; layer++) {
		double shared = (double)gb_in_layer(&model->kv_heads, layer);

		if (shared > 0)
			return larger(1, (double)gb_in_layer(&model->heads, layer) / shared);
	}
	return 1;
}

static double engine_seconds(const struct step *step, const struct gb_split *split)
{
	double on_cpu = bytes_read(step, split->weights.ram, split->experts.ram, split->kv.ram);
	double speed = CPU_EFFICIENCY * (double)step->speeds->ram;
	double layer =
		CPU_LAYER / speed < SLOWEST_CPU_LAYER ? CPU_LAYER / speed : SLOWEST_CPU_LAYER;
	double work = larger(1, CPU_COLUMN * step->tokens) * (double)split->weights.ram +
		      bytes_read(step, 0, split->experts.ram, 0) +
		      CPU_ATTENTION * queries_per_head(step->model) *
			      bytes_read(step, 0, 0, split->kv.ram);

	return all_in_vram(step) - on_cpu / (VRAM_EFFICIENCY * (double)step->speeds->vram) +
	       work / speed + layer * layers_of(step, split->experts.ram);
}

/* Staging runs only two matrices ahead, so the shorter is hidden only if it is much shorter. */
static double overlapped(double a, double b)
{
	return a + b - a * b / (a + b);
}

/* The share that is not @cached, roughly to the power of so many @eighths. The shim has no libm. */
static double missed_share(double cached, size_t eighths)
{
	return power(1 - cached, eighths / 8) * (1 - cached * (double)(eighths % 8) / 8);
}

/* What misses that take the link so many @seconds add to a step. */
static double delay_of(double seconds, double window)
{
	return larger((1 - GUESSED) * seconds, seconds - GUESSED * window);
}

/* Its inverse. */
static double misses_within(double delay, double window)
{
	return delay < (1 - GUESSED) * window ? delay / (1 - GUESSED) : delay + GUESSED * window;
}

static void time_ours(const struct step *step, struct gb_estimate *out)
{
	const struct gb_split *split = &out->ours;
	const size_t eighths[GB_HIT_RATES] = { 8, 9 * locality(step->model),
					       16 * locality(step->model) };
	double link = (double)step->speeds->link;
	double seconds = overlapped(all_in_vram(step), (double)split->staged / link) +
			 (double)split->in_place / (IN_PLACE_EFFICIENCY * link);
	double all_missed = bytes_read(step, 0, split->experts.ram, 0) / link;
	double cached = split->cache ? ratio(split->cache, split->experts.ram) : 0;
	/* Guesses use the link while the GPU computes, unless staging does. */
	double window = split->cache && !split->staged ? all_in_vram(step) : 0;

	if (split->cache)
		seconds += CACHED_LAYER * layers_of(step, split->experts.ram);
	else
		all_missed /= IN_PLACE_EFFICIENCY;

	for (int i = 0; i < GB_HIT_RATES; i++) {
		double missed = missed_share(cached, eighths[i]);

		out->hit_rate[i] = 1 - missed;
		out->speed[i] = step->tokens / (seconds + delay_of(missed * all_missed, window));
	}
	if (split->cache)
		out->break_even = larger(
			0, 1 - misses_within(step->tokens / out->engine_speed - seconds, window) /
					   all_missed);
}

/* Left to itself, llama.cpp takes the longest context that fits in @memory, down to a floor. */
static size_t settle_context(const struct gb_gguf *model, struct gb_use use, size_t memory,
			     struct gb_needs *needs)
{
	size_t high = min_size(model->trained_context, GB_MAX_CONTEXT);
	size_t low = gb_usual_use().context;

	if (use.context)
		low = high = use.context;
	while (low < high) {
		use.context = (low + high + 1) / 2;
		gb_needs_for(model, &use, needs);
		if (gb_needs_total(needs) <= memory)
			low = use.context;
		else
			high = use.context - 1;
	}
	use.context = high ? high : low;
	gb_needs_for(model, &use, needs);
	return use.context;
}

static enum gb_choice choose(const struct gb_estimate *estimate)
{
	if (!estimate->ours.fits)
		return GB_CHOICE_TOO_LARGE;
	if (!gb_split_ram(&estimate->ours))
		return GB_CHOICE_FITS;
	if (estimate->speed[GB_HITS_EXPECTED] > LEAST_GAIN * estimate->engine_speed)
		return GB_CHOICE_GREENBOOST;
	return GB_CHOICE_ENGINE;
}

bool gb_estimate(const struct gb_gguf *model, const struct gb_use *use, const struct gb_room *room,
		 const struct gb_speeds *speeds, bool full, struct gb_estimate *estimate)
{
	struct gb_needs needs;
	const struct step step = {
		model, &needs, speeds, (double)use->sequences, share_used(model, use->sequences),
		full
	};
	bool placed;

	*estimate = (struct gb_estimate){ 0 };
	if (!gb_needs_of(model, use, &needs))
		return false;

	settle_context(model, *use, room->engine_vram, &needs);
	estimate->engine = gb_split_engine(&needs, model->layers, room);
	if (speeds)
		estimate->engine_speed = step.tokens / engine_seconds(&step, &estimate->engine);

	estimate->offer = min_size(gb_needs_total(&needs) + OFFER_SLACK,
				   sub_floor(room->vram + room->ram, GB_FIT_MARGIN));
	estimate->context = settle_context(model, *use, estimate->offer, &needs);
	placed = gb_split_ours(&needs, room, full ? needs.kv : 0, &estimate->ours);
	if (speeds && estimate->ours.fits)
		time_ours(&step, estimate);
	estimate->choice = choose(estimate);
	free(needs.weights.layout);
	return placed;
}
