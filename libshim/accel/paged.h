/*
 * Weights on disk. A host function has the pager bring into RAM what the shim's next kernel will
 * copy. Each such pair must follow the last, so it is part of a turn. No memory operation of a
 * stream may stand in for the host function: ggml aborts if a graph has such a node.
 */
#ifndef GB_PAGED_H
#define GB_PAGED_H

#include "accel/lane.h"
#include "accel/model.h"

/* Copies all of @weight, with its tail. */
CUresult gb_paged_copy(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       CUdeviceptr dst, struct gb_weight *weight);

/*
 * Fills the slots of the jobs that have been listed for @group. If guesses have been @chosen for
 * the layers ahead, the disk starts on those too. If a job may have @taken a spare,
 * gb_paged_return() must follow, before the table changes.
 */
CUresult gb_paged_fetch(const struct gb_helpers *helpers, const struct gb_turn *turn,
			struct gb_group *group, bool chosen, bool taken);
CUresult gb_paged_return(const struct gb_helpers *helpers, CUstream stream,
			 const struct gb_group *group);

/* Comes before a gb_gather of @weight. */
CUresult gb_paged_gather(const struct gb_helpers *helpers, const struct gb_turn *turn,
			 struct gb_weight *weight, const struct gb_gather *gather);

#endif
