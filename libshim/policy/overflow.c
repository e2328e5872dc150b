#include "policy/overflow.h"

#include <stdlib.h>

#include "disk/paging.h"
#include "policy/heat.h"

/* Smaller matrices would free little, and are often read by kernels that no adapter knows. */
#define SMALLEST MiB

struct candidate {
	uint64_t rank;
	size_t index;
};

struct choice {
	const struct gb_layout *layout;
	const struct gb_overflow_limits *limits;
	size_t count;
	size_t *readers;  /* by granule: how many tensors that stay in memory may be read there */
	size_t *order;	  /* of the granules that none is left in */
	size_t *together; /* by group: what its launches read from disk at most */
	size_t freed;
	size_t floor;
};

bool gb_may_go_to_disk(const struct gb_tensor *tensor, const struct gb_overflow_limits *limits)
{
	if (tensor->size < SMALLEST || tensor->router || tensor->hidden_reader ||
	    (limits->needs_origin && !tensor->origin.at))
		return false;
	if (tensor->role == GB_ROLE_MATRIX)
		return tensor->size <= limits->largest_matrix;
	return tensor->role == GB_ROLE_EXPERTS && tensor->size <= limits->largest_experts;
}

static int coldest_first(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank > b->rank ? -1 : 1;
	return (a->index < b->index) - (a->index > b->index);
}

#define for_each_granule_read(g, choice, tensor)                                               \
	for (size_t g = (tensor)->offset / (choice)->limits->granule;                          \
	     (g) < (choice)->count &&                                                          \
	     (g) * (choice)->limits->granule < (tensor)->offset + (tensor)->size + GB_OVERRUN; \
	     (g)++)

static void send(struct choice *choice, size_t index)
{
	const struct gb_tensor *tensor = &choice->layout->tensors[index];
	size_t *together = &choice->together[gb_is_dense(tensor) ? index : tensor->group];
	size_t room = choice->limits->disk / choice->limits->granule;

	/* Its ends need not be those of pages, and its tail is read too. */
	*together += round_up(tensor->size, GB_PAGE) + 2 * GB_PAGE;
	choice->floor = max_size(choice->floor, *together);
	for_each_granule_read(g, choice, tensor)
		if (!--choice->readers[g] && choice->freed < room)
			choice->order[choice->freed++] = g;
}

/*
 * A byte of cache holds an expert that is in use, so all experts go. Matrices go until half of the
 * RAM is cache, which is as good for them, and can yield to what is allocated later.
 */
static bool must_go(const struct choice *choice, const struct gb_tensor *tensor)
{
	const struct gb_overflow_limits *limits = choice->limits;
	size_t kept = (choice->count - choice->freed) * limits->granule;

	if ((choice->freed + 1) * limits->granule > limits->disk)
		return false;
	return tensor->role == GB_ROLE_EXPERTS ||
	       kept + max_size(choice->floor, limits->ram / 2) > limits->memory;
}

static void choose(struct choice *choice, struct candidate *candidates)
{
	const struct gb_tensor *tensors = choice->layout->tensors;
	size_t count = 0;

	for (size_t i = 0; i < choice->layout->count; i++) {
		for_each_granule_read(g, choice, &tensors[i])
			choice->readers[g]++;
		if (gb_may_go_to_disk(&tensors[i], choice->limits))
			candidates[count++] =
				(struct candidate){ gb_rank_tensor(&tensors[i], i), i };
	}
	qsort(candidates, count, sizeof(*candidates), coldest_first);
	for (size_t i = 0; i < count && must_go(choice, &tensors[candidates[i].index]); i++)
		send(choice, candidates[i].index);
}

struct gb_overflow gb_overflow(const struct gb_layout *layout,
			       const struct gb_overflow_limits *limits, uint64_t *ranks,
			       size_t count)
{
	struct choice choice = { .layout = layout, .limits = limits, .count = count };
	struct candidate *candidates;
	struct gb_overflow result = { 0 };

	if (count * limits->granule <= limits->memory)
		return result;
	candidates = calloc(layout->count, sizeof(*candidates));
	choice.together = calloc(layout->count, sizeof(size_t));
	choice.readers = calloc(count, sizeof(size_t));
	choice.order = calloc(count, sizeof(size_t));
	if (candidates && choice.together && choice.readers && choice.order)
		choose(&choice, candidates);

	/* Otherwise it would take more memory than it frees. */
	if (choice.freed * limits->granule > choice.floor && choice.floor < limits->ram)
		result = (struct gb_overflow){ choice.freed * limits->granule, choice.floor };
	/* The order stays, so that extents still end where tensors do. */
	for (size_t i = 0; result.bytes && i < choice.freed; i++)
		ranks[choice.order[i]] = gb_rank(GB_HEAT_DISK, (uint32_t)ranks[choice.order[i]]);

	free(candidates);
	free(choice.together);
	free(choice.readers);
	free(choice.order);
	return result;
}
