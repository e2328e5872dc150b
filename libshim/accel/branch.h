/*
 * Staging inside a capture. The copies form a branch of their own in the graph, and each waits
 * only for the last reader of its buffer. So a replay starts them early, with nothing to predict.
 */
#ifndef GB_BRANCH_H
#define GB_BRANCH_H

#include "base/driver.h"

/* A fused launch reads two while the next is on its way. */
#define GB_STAGE_BUFFERS 3

/* All zeros is stopped. */
struct gb_branch {
	CUstream side;
	CUevent mark, read[GB_STAGE_BUFFERS];

	bool caught_up;	   /* the side stream follows every write to the weights in this capture */
	unsigned int next; /* the buffer to fill */
	unsigned int filled,
		recorded; /* buffers, as bits: in this turn; with a @read to wait for */
};

void gb_branch_stop(struct gb_branch *branch, bool alive);

/* For a new capture. */
void gb_branch_reset(struct gb_branch *branch);

/* Fills buffer @branch->next, and makes @stream, which has the turn, wait for that. */
CUresult gb_branch_copy(struct gb_branch *branch, CUstream stream, CUdeviceptr dst, CUdeviceptr src,
			size_t size);

/* Ends the turn: @stream has now read what was filled in it. */
void gb_branch_release(struct gb_branch *branch, CUstream stream);

#endif
