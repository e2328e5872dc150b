/*
 * Staging inside a capture. The copies form a branch of their own in the graph, and each waits
 * only for the last reader of its buffer. So a replay starts them early, with nothing to predict.
 */
#ifndef GB_BRANCH_H
#define GB_BRANCH_H

#include "accel/side_stream.h"
#include "policy/sizes.h"

/* All zeros is stopped. */
struct gb_branch {
	struct gb_side_stream side_stream;
	CUevent read[GB_STAGE_BUFFERS];

	bool caught_up;	     /* the branch follows every write to the weights in this capture */
	unsigned int copies; /* so far */
	/* Buffers, as bits. */
	unsigned int filled;   /* in this turn */
	unsigned int recorded; /* with a @read to wait for */
};

void gb_branch_stop(struct gb_branch *branch, bool alive);

/* For a new capture. */
void gb_branch_reset(struct gb_branch *branch);

/* The stream that has the turn is about to fill @buffer itself. */
CUresult gb_branch_use(struct gb_branch *branch, unsigned int buffer);

/*
 * Readies the side stream to fill @buffer for @stream, which has the turn. After a failure
 * too, the caller joins it.
 */
CUresult gb_branch_claim(struct gb_branch *branch, CUstream stream, unsigned int buffer);

/* Ends the turn: @stream has now read what was filled in it. */
void gb_branch_release(struct gb_branch *branch, CUstream stream);

#endif
