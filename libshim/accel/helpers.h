/* The shim's own kernels in one context, with a stream and the counters that they keep. */
#ifndef GB_HELPERS_H
#define GB_HELPERS_H

#include "accel/clerk.h"
#include "memory/arena.h"

enum gb_helper {
	GB_ROUTE,
	GB_FETCH,
	GB_EXCHANGE,
	GB_RETURN,
	GB_SPECULATE,
	GB_GATHER,
	GB_COPY_PAGED,
	GB_ASK,
	GB_COMPARE,
	GB_TALLY,
	GB_COUNT,
	GB_ADMIT,
	GB_COMMIT,
	GB_DROP,
	GB_RESIZE,
	GB_SCORE,
	GB_FORESEE,
	GB_CHOOSE,
	GB_HALT,
	GB_HELPERS,
};

#define GB_HELPER_MODULES 4
/* Five times the entries of the largest models. */
#define GB_NEWS_ENTRIES (1U << 17)

/* The VRAM that the kernels share, whatever the model. */
struct gb_common {
	struct gb_gpu_counters counters;
	struct gb_forecast forecast;
	struct gb_columns columns;
};

/* The RAM that they share with the host. */
struct gb_mirror {
	struct gb_gpu_counters counters;
	struct gb_news news[GB_NEWS_ENTRIES];
	struct gb_errand errand;
};

/* All zeros is stopped. */
struct gb_helpers {
	CUmodule modules[GB_HELPER_MODULES];
	CUfunction kernels[GB_HELPERS];
	CUstream side; /* never captured */
	CUevent caught_up;
	struct gb_arena common;
	struct gb_counting counting;
	struct gb_forecast *forecast;
	struct gb_columns *columns;
	struct gb_mirror *mirror, *mirror_on_gpu;
	struct gb_clerk *clerk; /* may be NULL */
	size_t news_taken;
};

/* In the current context. After a failure too, gb_helpers_stop() releases what was made. */
CUresult gb_helpers_start(struct gb_helpers *helpers, struct gb_device *dev);

/* If the context is not @alive, its objects have gone with it. */
void gb_helpers_stop(struct gb_helpers *helpers, bool alive);

/* Waits at most @milliseconds for what is queued on @stream. False if that has not finished. */
bool gb_helpers_catch_up(const struct gb_helpers *helpers, CUstream stream, uint64_t milliseconds);

/* The index of @count cleared entries of news. Models may come to share some, and guess worse. */
size_t gb_helpers_take_news(struct gb_helpers *helpers, size_t count);

/* @arg is the struct that accel_kernels.h gives for that kernel. */
CUresult gb_helper_launch(const struct gb_helpers *helpers, enum gb_helper which, CUstream stream,
			  void *arg);

/* By a kernel, which reaches memory of any kind but the disk. @size may be 0. */
CUresult gb_helper_copy(const struct gb_helpers *helpers, CUstream stream, CUdeviceptr dst,
			CUdeviceptr src, size_t size);

#endif
