/* --accel verify: runs a launch both ways, into private buffers, and compares them on the GPU. */
#ifndef GB_VERIFY_H
#define GB_VERIFY_H

#include "accel/helpers.h"
#include "engines/matmul.h"

/* All zeros is empty. */
struct gb_verify {
	struct gb_arena arena;
	size_t wanted; /* by the largest launch so far */
};

/* The size that the arena should have: 0 unless verifying. */
size_t gb_verify_size(const struct gb_verify *verify);

/* Whether both results of @op fit. If not, asks for more room. */
bool gb_verify_takes(struct gb_verify *verify, const struct gb_matmul *op);

/* Leaves the program's own buffers alone: the launch has still to be made. */
CUresult gb_verify(const struct gb_verify *verify, const struct gb_helpers *helpers,
		   const struct gb_matmul *in_place, const struct gb_matmul *accelerated);

#endif
