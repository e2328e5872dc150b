/* The shim's own kernels in one context, with a stream and the counters that they keep. */
#ifndef GB_HELPERS_H
#define GB_HELPERS_H

#include "accel/accel_kernels.h"
#include "core/arena.h"

/* Those up to GB_COMPARE spread over many blocks. */
enum gb_helper {
	GB_FETCH,
	GB_GATHER,
	GB_COMPARE,
	GB_ROUTE,
	GB_ADMIT,
	GB_DROP,
	GB_RESIZE,
	GB_TALLY,
	GB_HELPERS,
};

/* All zeros is stopped. */
struct gb_helpers {
	CUmodule module;
	CUfunction kernels[GB_HELPERS];
	CUstream side; /* never captured */
	struct gb_arena counters;
	struct gb_counting counting;
	void *registered;
};

/* In the current context. After a failure too, gb_helpers_stop() releases what was made. */
CUresult gb_helpers_start(struct gb_helpers *helpers, struct gb_device *dev);

/* If the context is not @alive, its objects have gone with it. */
void gb_helpers_stop(struct gb_helpers *helpers, bool alive);

/* @arg is the struct that accel_kernels.h gives for that kernel. */
CUresult gb_helper_launch(const struct gb_helpers *helpers, enum gb_helper which, CUstream stream,
			  void *arg);

#endif
