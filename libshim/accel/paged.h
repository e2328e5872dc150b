/*
 * Weights on disk. A host function, or the clerk, has the pager bring into RAM what the shim's next
 * kernel will copy. Each such pair must follow the last, so it is part of a turn.
 */
#ifndef GB_PAGED_H
#define GB_PAGED_H

#include "accel/lane.h"
#include "accel/model.h"

/* In a pause, before any of the calls below for @model. */
void gb_paged_adopt(struct gb_helpers *helpers, struct gb_model *model);

/* Copies all of @weight, with its tail. */
CUresult gb_paged_copy(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       CUdeviceptr dst, struct gb_weight *weight);

/* Fills the slots of the jobs that gb_admit has listed for @group. */
CUresult gb_paged_admit(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_group *group);

/*
 * The same after gb_route. If guesses have been @chosen for the layers ahead, the disk starts on
 * those too. If a job may have @taken a spare, gb_paged_return() must follow, before gb_commit.
 */
CUresult gb_paged_fetch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_group *group, bool chosen, bool taken);
CUresult gb_paged_return(const struct gb_helpers *helpers, CUstream stream,
			 const struct gb_group *group);

/* Comes before a gb_gather of @weight. */
CUresult gb_paged_gather(const struct gb_helpers *helpers, const struct gb_turn *turn,
			 struct gb_weight *weight, const struct gb_gather *gather);

#endif
