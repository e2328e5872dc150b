#include "memory/tensors.h"

#include <stdatomic.h>
#include <stdlib.h>

struct gb_lock gb_tensors_lock = GB_LOCK_INIT(GB_RANK_LEAF);

_Atomic uint64_t gb_tensor_pages[GB_TENSOR_PAGES / 64];

static struct gb_rangemap tensors;
static uint64_t serial, barrier;
static struct gb_named_stream last_stream;
/* Announced, and perhaps not yet given to the driver. It rises only under the lock. */
static atomic_uint pending;

struct gb_live_tensor *gb_tensor_find(struct gb_range range)
{
	struct gb_range *found = gb_rangemap_find(&tensors, range.start, range.size);

	gb_assert_held(GB_RANK_LEAF);
	return found ? container_of(found, struct gb_live_tensor, range) : NULL;
}

static void remove_all(struct gb_range range)
{
	struct gb_live_tensor *tensor;

	while ((tensor = gb_tensor_find(range))) {
		gb_rangemap_remove(&tensors, &tensor->range);
		free(tensor);
	}
}

static void mark_pages(struct gb_range range)
{
	uint64_t last = (range.start + range.size - 1) / GB_TENSOR_PAGE;

	for (uint64_t page = range.start / GB_TENSOR_PAGE; page <= last; page++)
		if (!gb_may_name_a_tensor(page * GB_TENSOR_PAGE))
			gb_tensor_pages[page % GB_TENSOR_PAGES / 64] |= 1ULL << page % 64;
}

/* One that cannot be listed is read in place. Work on its forerunners may still be queued. */
void gb_tensor_add(struct gb_range range, uint64_t now, bool whole)
{
	struct gb_live_tensor *tensor = malloc(sizeof(*tensor));

	mark_pages(range);
	gb_lock(&gb_tensors_lock);
	remove_all(range);
	if (tensor) {
		*tensor = (struct gb_live_tensor){ range,
						   { .size = range.size, .born = now, .used = now },
						   ++serial,
						   .whole = whole };
		if (!gb_rangemap_add(&tensors, &tensor->range))
			free(tensor);
	}
	gb_unlock(&gb_tensors_lock);
}

void gb_tensors_remove(struct gb_range range)
{
	gb_lock(&gb_tensors_lock);
	remove_all(range);
	gb_unlock(&gb_tensors_lock);
}

void gb_submitted_unseen(void)
{
	gb_lock(&gb_tensors_lock);
	barrier = ++serial;
	gb_unlock(&gb_tensors_lock);
}

uint64_t gb_submitted_so_far(void)
{
	uint64_t number;

	gb_lock(&gb_tensors_lock);
	number = pending ? 0 : serial;
	gb_unlock(&gb_tensors_lock);
	return number;
}

uint64_t gb_submission_begin(CUstream stream, bool closed)
{
	gb_assert_held(GB_RANK_LEAF);
	pending++;
	serial++;
	if (!closed || !gb_is_stream(last_stream, stream))
		barrier = serial;
	last_stream = gb_name_stream(stream);
	return serial;
}

uint64_t gb_last_barrier(void)
{
	gb_assert_held(GB_RANK_LEAF);
	return barrier;
}

void gb_submission_end(void)
{
	pending--;
}
