#include "policy/use.h"

/* An activation returns for the backward pass, and perhaps once before that over a shortcut. */
#define LASTING_RETURNS 3
/* No launch is made to wait for a tensor that is larger than this many times its fresh ones. */
#define MOST_BESIDE_FRESH 4
/* Of a window: the largest lasting tensor that is paged in, and the most time that a re-read takes.
 */
#define FILTER_SHARE 32
#define REREAD_SHARE 256
/* A freed block that has not been given out again within this fraction of a window may never be. */
#define REST_SHARE 4
/* Views are mostly aligned to this, and sizes, strides and counts are mostly below that. */
#define VECTOR_BYTES 16
#define LARGEST_COUNT (1U << 27)
/* Of the ages: what is in VRAM comes before what is not, and tensors before freed blocks. */
#define LATER_AGE ((uint64_t)1 << 62)

/* Until a step has been measured, it is taken to go through all the memory more than twice. */
static uint64_t longest_step(const struct gb_use_clock *clock)
{
	return max_size(clock->total * 5 / 2, clock->step + clock->step / 4);
}

/*
 * Each tensor has a say by its size, so that a workspace which returns in every layer has little.
 * Nor may one that returns once an image, as a text encoder's do, make a step seem that long.
 */
static void note_step(struct gb_use_clock *clock, uint64_t length, size_t size)
{
	double weight = (double)size / (double)(size + clock->window);

	length = min_size(length, 2 * longest_step(clock));
	clock->step = (uint64_t)((double)clock->step * (1 - weight) + (double)length * weight);
}

static void note_return(struct gb_use_clock *clock, struct gb_tensor_use *tensor)
{
	uint64_t oldest = tensor->returned[GB_VISITS_A_STEP - 1];

	if (oldest)
		note_step(clock, clock->now - oldest, tensor->size);
	for (int i = GB_VISITS_A_STEP - 1; i; i--)
		tensor->returned[i] = tensor->returned[i - 1];
	tensor->returned[0] = clock->now;
	tensor->previous = tensor->used;
	tensor->returns += tensor->returns < LASTING_RETURNS;
	if (!tensor->number)
		return;
	clock->cycle_start = max_size(clock->cycle_start, tensor->previous);
	clock->cycle_end = clock->now;
}

/*
 * An activation is multiplied as soon as it has been computed, and a weight long after it has been
 * loaded. That tells them apart in the first step.
 */
bool gb_use_tensor(struct gb_use_clock *clock, struct gb_tensor_use *tensor, enum gb_access access)
{
	bool returns = clock->now - tensor->used > clock->window;
	bool multiplies = access >= GB_ACCESS_INPUT;

	if (returns)
		note_return(clock, tensor);
	if (!tensor->number && returns &&
	    (tensor->returns == LASTING_RETURNS || (multiplies && !tensor->multiplied)))
		tensor->number = ++clock->lasting;
	tensor->multiplied |= multiplies;
	tensor->used = clock->now;
	return returns;
}

bool gb_use_is_sparse(size_t size, size_t fresh)
{
	return size > fresh * MOST_BESIDE_FRESH;
}

bool gb_use_is_fresh(const struct gb_use_clock *clock, const struct gb_tensor_use *tensor)
{
	return !tensor->returns && clock->now - tensor->born <= clock->window;
}

bool gb_use_believes(uint64_t word)
{
	return word % VECTOR_BYTES == 0 && (uint32_t)word > LARGEST_COUNT;
}

static enum gb_use_kind kind_in_product(const struct gb_tensor_use *tensor, enum gb_access access,
					bool whole)
{
	if ((!tensor->returns && access == GB_ACCESS_INPUT) || access == GB_ACCESS_REPEATED)
		return GB_USE_WORK;
	return tensor->number && whole ? GB_USE_DENSE : GB_USE_OTHER;
}

/*
 * Products alone decide about a weight, whose address other kernels often have in a parameter's
 * unused bytes. Of other lasting tensors, one that is read many times, as a convolution's filters
 * are, is small and has far larger activations. A table or a master copy is better off in place.
 */
enum gb_use_kind gb_use_kind_of(const struct gb_use_clock *clock, struct gb_tensor_use *tensor,
				enum gb_access access, size_t part, size_t fresh)
{
	size_t size = tensor->size;

	if (access >= GB_ACCESS_INPUT)
		return tensor->by_product = kind_in_product(tensor, access, part > size / 2);
	if (tensor->number && tensor->multiplied)
		return tensor->by_product;
	if (access == GB_ACCESS_ONCE)
		return GB_USE_OTHER;
	if (!tensor->returns)
		return GB_USE_WORK;
	if (tensor->number)
		return size <= min_size(fresh / 2, clock->window / FILTER_SHARE) ? GB_USE_WORK :
										   GB_USE_OTHER;
	return gb_use_is_sparse(size, fresh) ? GB_USE_OTHER : GB_USE_WORK;
}

void gb_use_begin(struct gb_use_clock *clock, struct gb_extent_use *extent, size_t size)
{
	uint64_t now = atomic_fetch_add(&clock->now, size) + size;

	/* Its first use counts too, or no time would pass while one large block is filled. */
	*extent = (struct gb_extent_use){ .used = now, .worked = now, .returned = now };
}

static void note_absence(const struct gb_use_clock *clock, struct gb_extent_use *extent,
			 bool regular)
{
	uint64_t absence = clock->now - extent->used;
	bool forgets = !extent->gap || extent->gap > longest_step(clock);

	if (absence > clock->window) {
		extent->returned = clock->now;
		if (regular)
			extent->gap = max_size(absence, forgets ? 0 : extent->gap / 8 * 7);
	} else if (forgets && clock->now - extent->returned > 2 * clock->window) {
		extent->gap = clock->window;
	}
}

void gb_use_extent(struct gb_use_clock *clock, struct gb_extent_use *extent, size_t size,
		   bool spilled, const struct gb_tensor_use *tensor, enum gb_use_kind kind)
{
	enum gb_use_kind was = extent->kind;
	/* Another tensor, or an earlier one at its address, has needed it since the last pass. */
	bool is_shared = extent->worked > tensor->previous + clock->window;

	if (kind == GB_USE_WORK) {
		extent->kind = kind;
		extent->worked = clock->now;
	} else if (spilled || (tensor->number && !is_shared)) {
		extent->kind = kind;
	}
	/* Multiples of the golden ratio give each copy some compute to hide behind. */
	if (kind == GB_USE_DENSE && (was == GB_USE_WORK || !extent->spread))
		extent->spread = tensor->number * 0x9e3779b9U;
	/* The time from an allocation or a loading to the first use says nothing about the next. */
	note_absence(clock, extent,
		     extent->counted &&
			     (was != GB_USE_WORK || extent->kind == GB_USE_WORK || extent->gap));
	extent->used = clock->now;
	if (!extent->counted || clock->now - extent->counted > clock->window + tensor->size) {
		extent->counted = clock->now;
		clock->now += size;
	}
}

/* Time must pass for a small model that has spilled, or nothing would ever make way for it. */
void gb_use_done(struct gb_use_clock *clock, struct gb_tensor_use *tensor, size_t spilled,
		 uint64_t before)
{
	if (clock->now == before)
		clock->now += min_size(spilled, clock->window / REREAD_SHARE);
	tensor->used = clock->now;
}

static uint64_t or_replay(const struct gb_use_clock *clock, const struct gb_extent_use *extent,
			  uint64_t time)
{
	return extent->in_graph ? max_size(time, clock->replayed) : time;
}

bool gb_use_is_resting(const struct gb_use_clock *clock, const struct gb_extent_use *extent)
{
	return clock->now - or_replay(clock, extent, extent->used) > clock->window / REST_SHARE;
}

/*
 * What comes back in every step is not worth two moves. What comes back more seldom, as a text
 * encoder or a decoder's activations do, is idle as soon as it is absent. Weights are not idle
 * during a decoder's run, however long, but only once others have had a whole pass without them.
 */
static bool is_idle(const struct gb_use_clock *clock, const struct gb_extent_use *extent,
		    bool vacant)
{
	uint64_t used = or_replay(clock, extent, extent->used), absence = clock->now - used;

	if (extent->gap > longest_step(clock))
		return extent->kind != GB_USE_WORK || absence > clock->window;
	if (extent->gap)
		return absence > 2 * extent->gap &&
		       (extent->kind != GB_USE_DENSE || used < clock->cycle_start);
	return absence > (vacant ? clock->window : longest_step(clock)) ||
	       (absence > clock->window && used < clock->cycle_start);
}

struct gb_standing gb_use_standing(const struct gb_use_clock *clock,
				   const struct gb_extent_use *extent,
				   struct gb_situation situation)
{
	enum gb_use_kind kind =
		is_idle(clock, extent, situation.vacant) ? GB_USE_IDLE : extent->kind;
	uint64_t age = LATER_AGE - 1 - or_replay(clock, extent, extent->worked);

	/* Until a pass has been completed, nothing says that it will be read again. */
	if (kind == GB_USE_DENSE && !extent->gap && clock->cycle_end < extent->used)
		kind = GB_USE_OTHER;
	if (kind == GB_USE_DENSE)
		age = extent->spread;
	else if (kind == GB_USE_WORK ? situation.vacant : situation.spilled)
		age += LATER_AGE;
	return (struct gb_standing){ gb_use_rank(kind, situation.waits), age };
}
