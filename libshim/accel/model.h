/* A region of weights, indexed for the fast path. Building the index needs no driver. */
#ifndef GB_MODEL_H
#define GB_MODEL_H

#include "accel/experts/bank.h"
#include "memory/region.h"

struct gb_weight {
	struct gb_model *model;
	const struct gb_tensor *tensor;
	CUdeviceptr addr;
	size_t span;	     /* its size, and as much of the tail as the region has */
	struct gb_range far; /* of the span, all but the ends that are in VRAM */
	bool spilled;
	bool paged; /* it cannot be read in place, because of what is on disk */

	struct gb_group *group; /* NULL unless it can be cached */
	unsigned int member;
	struct gb_group *routes;     /* if it is that one's router */
	struct gb_weight *successor; /* the one staged after it last time; only ever a guess */
	/* The same for reads from disk, whole and for a batch. The pager's lock guards them. */
	struct gb_weight *read_next, *batched_next;
};

/* The tensors that one routing decision indexes. A slot holds one expert's part of each. */
struct gb_group {
	struct gb_bank *bank;
	unsigned int first; /* its first entry in the bank's table */
	unsigned int count;
	struct gb_weight *members[GB_MAX_MEMBERS];
	struct gb_weight *lead; /* its first matrix */
	bool spilled, paged;	/* some member is */

	/* The step, and its ids, that last counted as a use of the experts. */
	uint64_t counted_step;
	const void *counted_ids;

	struct gb_expert_set last_needed; /* from disk, by a batch; under the pager's lock */

	/* For guesses alone. */
	struct gb_weight *router; /* or NULL */
	struct gb_group *next;	  /* in the model's order, if its router takes the same input */
	bool batched;		  /* there is news of a large batch */

	/* From its router's launch, until the next of its members'. */
	struct gb_routed {
		uint64_t step; /* its serial, or 0 */
		const float *input;
		unsigned int tokens; /* to be scored; none for a large batch */
		bool foreseen;	     /* gb_foresee has run for the next group */
	} routed;
};

struct gb_model {
	struct gb_model *next;
	const struct gb_region *region;
	struct gb_arena tables; /* of all its banks */
	size_t count, group_count, bank_count;
	struct gb_weight *weights;
	struct gb_group *groups;
	struct gb_bank *banks;

	/* See paged.c. */
	struct gb_errand *errand;
	size_t paged_matrices; /* in bytes */
	struct gb_weight *last_read, *last_batched;
	bool batches_repeat;
	struct gb_fill_up {
		size_t surplus, group, expert;
	} fill_up;
};

#define gb_for_each_model(model, list) \
	for (struct gb_model *model = (list); (model); (model) = (model)->next)
#define gb_for_each_weight(weight, model)                 \
	for (struct gb_weight *weight = (model)->weights; \
	     (weight) < (model)->weights + (model)->count; (weight)++)
#define gb_for_each_group(group, model)                \
	for (struct gb_group *group = (model)->groups; \
	     (group) < (model)->groups + (model)->group_count; (group)++)
#define gb_for_each_bank(bank, model)                                                              \
	for (struct gb_bank *bank = (model)->banks; (bank) < (model)->banks + (model)->bank_count; \
	     (bank)++)

/* @region has a layout, but need not be placed. */
struct gb_model *gb_model_new(const struct gb_region *region);

/* Its GPU memory too, which must be idle. */
void gb_model_free(struct gb_model *model);

/* Notes what is outside VRAM now. Returns whether that has changed. */
bool gb_model_locate(struct gb_model *model);

struct gb_paging gb_model_paging(const struct gb_model *model);

/* The group that is so many layers @ahead of the next, or NULL. */
static inline const struct gb_group *gb_group_ahead(const struct gb_group *group, int ahead)
{
	for (int i = 0; group && i <= ahead; i++)
		group = group->next;
	return group;
}

/* For a kernel that fills slots of @group. */
struct gb_filling gb_group_filling(const struct gb_group *group);

/* A graph can still be using the cache for a group that has moved back to VRAM. */
static inline bool gb_may_be_copied(const struct gb_weight *weight)
{
	return weight && (weight->spilled || weight->group);
}

/* The tensor that holds @addr, in any model of the list; or NULL. */
struct gb_weight *gb_weight_at(struct gb_model *list, CUdeviceptr addr);

/* The same for a word of a kernel's arguments, if gb_word_names() it. */
struct gb_weight *gb_weight_named(struct gb_model *list, CUdeviceptr word, bool alone);

#endif
