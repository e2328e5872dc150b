/*
 * Weights on disk. A host function has the pager bring into RAM what the shim's next kernel will
 * copy. Each such pair must follow the last, so they go only where a turn's work does.
 */
#ifndef GB_PAGED_H
#define GB_PAGED_H

#include "accel/model.h"

/* Copies all of @weight, with its tail. */
CUresult gb_paged_copy(const struct gb_helpers *helpers, CUstream stream, CUdeviceptr dst,
		       struct gb_weight *weight);

/* Fills the slots of the jobs that have been listed for @group. */
CUresult gb_paged_fetch(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group);

/* Comes before a gb_gather of @weight. */
CUresult gb_paged_gather(const struct gb_helpers *helpers, CUstream stream,
			 struct gb_weight *weight, const struct gb_gather *gather);

#endif
