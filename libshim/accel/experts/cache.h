/* Launches that read spilled experts: through the cache for a token, gathered for a batch. */
#ifndef GB_CACHE_H
#define GB_CACHE_H

#include "accel/rungs.h"

/* A look-up whose translated ids are still in the bank's table. All zeros is none. */
struct gb_lookup {
	const struct gb_group *group;
	uint64_t step;
	const void *ids;
	CUstream stream;
	cuuint64_t capture;
	unsigned long turn; /* of the lane; any other that has come since may have undone it */
};

/* Whether the bank has a slot for each id. If so, it will always keep that many. */
bool gb_cache_promise(const struct gb_device *dev, struct gb_bank *bank, const struct gb_ids *ids);

/*
 * For a binding that is planned for slots: brings the chosen experts in, and gives the operands
 * their copies. Sets @queued unless @latest shows that the launch before has done the same.
 */
CUresult gb_cache_in(const struct gb_helpers *helpers, const struct gb_turn *turn,
		     struct gb_binding *binding, struct gb_lookup *latest, bool *queued);

/* For one planned for gathering: copies the experts in use to their usual places in buffers. */
CUresult gb_gather_in(const struct gb_helpers *helpers, struct gb_stage *stage,
		      const struct gb_turn *turn, struct gb_binding *binding,
		      const struct gb_staged_set *set);

/* Empties the slots of @group, in stream order. */
CUresult gb_cache_drop(const struct gb_helpers *helpers, const struct gb_turn *turn,
		       const struct gb_group *group);

#endif
