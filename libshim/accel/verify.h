/* --accel verify: runs every launch both ways, on clones, and compares them on the GPU. */
#ifndef GB_VERIFY_H
#define GB_VERIFY_H

#include "accel/clones.h"

/* All zeros is empty. */
struct gb_verify {
	struct gb_arena arena;
	size_t wanted;		 /* by the largest launch so far */
	struct gb_clones clones; /* of the launch in hand */
};

/* The size that the arena should have: 0 unless verifying. */
size_t gb_verify_size(const struct gb_verify *verify);

/* Whether two sets of clones for @binding fit. If not, asks for more room. */
bool gb_verify_takes(const struct gb_device *dev, struct gb_verify *verify,
		     const struct gb_binding *binding);

/* For the binding that was just taken, once it has its copies. The launch has still to be made. */
CUresult gb_verify(const struct gb_verify *verify, const struct gb_helpers *helpers,
		   const struct gb_binding *binding);

#endif
