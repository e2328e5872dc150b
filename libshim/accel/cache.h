/* Launches that read spilled experts: through the cache for a token, gathered for a batch. */
#ifndef GB_CACHE_H
#define GB_CACHE_H

#include "accel/stage.h"

/* In all of these, @weights are the tensors that the first operands of @op point into. */

/* Whether every operand that the ids index is a whole member of one group, at its stride. */
bool gb_cache_matches(const struct gb_matmul *op, struct gb_weight *const weights[]);

/* Whether the pool has a slot for each id. If so, it will always keep that many. */
bool gb_cache_promise(struct gb_pool *pool, unsigned int ids);

/* Brings the chosen experts in, and points @op at the slots and at translated ids. */
CUresult gb_cache_in(const struct gb_helpers *helpers, const struct gb_turn *turn,
		     struct gb_matmul *op, struct gb_weight *const weights[]);

bool gb_gather_takes(const struct gb_stage *stage, const struct gb_matmul *op,
		     const struct gb_weight *x);

/* Copies the experts in use to their usual places in a buffer of @stage, and points @op at it. */
CUresult gb_gather_in(const struct gb_helpers *helpers, struct gb_stage *stage,
		      const struct gb_turn *turn, struct gb_matmul *op,
		      struct gb_weight *const weights[]);

/* Empties the slots of @group, in stream order. */
CUresult gb_cache_drop(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       const struct gb_group *group);

#endif
