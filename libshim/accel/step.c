#include "accel/step.h"

#include <stdatomic.h>
#include <stdlib.h>

/* The lists grow by so many items at a time. */
#define BATCH 512

static _Thread_local struct gb_step *current;

void gb_step_begin(struct gb_step *step)
{
	step->outer = current;
	current = step;
}

void gb_step_end(struct gb_step *step)
{
	current = step->outer;
	free(step->uses);
	free(step->attentions);
}

static void *with_room(void *list, size_t count, size_t size)
{
	return count % BATCH ? list : reallocarray(list, count + BATCH, size);
}

bool gb_step_add_use(struct gb_step *step, const struct gb_use *use)
{
	struct gb_use *list = with_room(step->uses, step->use_count, sizeof(*list));

	if (!list)
		return false;
	list[step->use_count++] = *use;
	step->uses = list;
	return true;
}

bool gb_step_add_attention(struct gb_step *step, const struct gb_attention *attention)
{
	struct gb_attention *list =
		with_room(step->attentions, step->attention_count, sizeof(*list));

	if (!list)
		return false;
	list[step->attention_count++] = *attention;
	step->attentions = list;
	return true;
}

/* A use starts with its address, so @left may be a bare one. */
static int by_address(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = ((const struct gb_use *)right)->weight.start;

	return (a > b) - (a < b);
}

/* A launch does not say which of a weight's uses it is for, so what is left must hold for all. */
static void merge(struct gb_use *into, const struct gb_use *other)
{
	if (other->reading > into->reading)
		into->reading = other->reading;
	if (into->reading == GB_READ_BY_IDS &&
	    (into->ids.name != other->ids.name || into->stride != other->stride))
		into->reading = GB_READ_WHOLE;
	if (into->input.range.start != other->input.range.start ||
	    into->input.range.size != other->input.range.size)
		into->input = (struct gb_floats){ 0 };
	if (other->bias.addr)
		into->bias = other->bias;
}

static void sort_uses(struct gb_step *step)
{
	size_t last = 0;

	if (!step->use_count)
		return;
	qsort(step->uses, step->use_count, sizeof(*step->uses), by_address);
	for (size_t i = 1; i < step->use_count; i++) {
		if (step->uses[i].weight.start == step->uses[last].weight.start)
			merge(&step->uses[last], &step->uses[i]);
		else
			step->uses[++last] = step->uses[i];
	}
	step->use_count = last + 1;
}

const struct gb_step *gb_step_current(void)
{
	static _Atomic uint64_t steps;
	struct gb_step *step = current;

	if (step && !step->serial) {
		step->serial = ++steps;
		step->known = step->source->read(step);
		sort_uses(step);
	}
	return step && step->known ? step : NULL;
}

const struct gb_use *gb_step_use(const struct gb_step *step, CUdeviceptr addr)
{
	uint64_t key = addr;

	if (!step || !step->use_count)
		return NULL;
	return bsearch(&key, step->uses, step->use_count, sizeof(*step->uses), by_address);
}
