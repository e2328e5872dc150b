/*
 * Private copies of all the memory that a launch may write, so that it can be run twice and the
 * results compared, with the program's own memory left alone. That is the step's tensors that it
 * names, weights apart, and any pool of scratch that it names, which no step describes.
 *
 * A kernel may leave junk in a pool that differs from run to run: ggml's tiled ones write
 * partial sums for rows that do not exist, from shared memory that nothing has set. So pools are
 * compared only if the kernel has changed no tensor, and so has left its results nowhere else.
 */
#ifndef GB_CLONES_H
#define GB_CLONES_H

#include "accel/bind.h"

#define GB_MAX_CLONED 24

/* Says where each piece goes within one set of clones. The caller has the memory for the sets. */
struct gb_clones {
	size_t size;	     /* of a set */
	size_t tensors_size; /* of its first part, which has the tensors; the pools follow */
	unsigned int word_count, range_count;
	struct gb_word words[GB_MAX_CLONED];
	struct gb_range ranges[GB_MAX_CLONED]; /* in the program's memory */
	size_t offsets[GB_MAX_CLONED];	       /* of those, in a set */
};

/* For a binding that has a step. False if the launch names too much. */
bool gb_clones_find(struct gb_clones *clones, const struct gb_binding *binding);

/* Where @range is in a set. False unless all of it is there. */
bool gb_clones_locate(const struct gb_clones *clones, struct gb_range range, size_t *offset);

/* Fills the set at @set from the program's memory. */
CUresult gb_clones_fill(const struct gb_clones *clones, const struct gb_helpers *helpers,
			CUstream stream, CUdeviceptr set);

/* Launches the kernel on the set at @set, and on whichever copies its operands have. */
CUresult gb_clones_launch(const struct gb_clones *clones, const struct gb_binding *binding,
			  CUstream stream, CUdeviceptr set);

#endif
