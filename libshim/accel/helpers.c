#include "accel/helpers.h"

#include <string.h>
#include <sys/mman.h>

#include "base/stats.h"

/* Enough to copy within VRAM at a fair speed. */
#define COPY_BLOCKS 256
/* Enough to fill the link, and few enough to start at once on a small card. */
#define ROUTING_BLOCKS 32

GB_EMBED_TEXT(gb_copy_ptx, "libshim/accel/copy_kernels.ptx");
GB_EMBED_TEXT(gb_fill_ptx, "libshim/accel/experts/fill_kernels.ptx");
GB_EMBED_TEXT(gb_table_ptx, "libshim/accel/experts/table_kernels.ptx");
GB_EMBED_TEXT(gb_guess_ptx, "libshim/accel/experts/guess_kernels.ptx");

enum {
	COPY,
	FILL,
	TABLE,
	GUESS
};

static const char *const sources[GB_HELPER_MODULES] = {
	[COPY] = gb_copy_ptx, [FILL] = gb_fill_ptx, [TABLE] = gb_table_ptx, [GUESS] = gb_guess_ptx
};

static const struct {
	const char *name;
	unsigned int module, blocks;
} kernels[GB_HELPERS] = {
	[GB_ROUTE] = { "gb_route", FILL, ROUTING_BLOCKS },
	[GB_FETCH] = { "gb_fetch", FILL, COPY_BLOCKS },
	[GB_EXCHANGE] = { "gb_exchange", FILL, COPY_BLOCKS },
	[GB_RETURN] = { "gb_return", FILL, GB_SPECULATORS },
	[GB_SPECULATE] = { "gb_speculate", FILL, GB_SPECULATORS },
	[GB_GATHER] = { "gb_gather", COPY, COPY_BLOCKS },
	[GB_COPY_PAGED] = { "gb_copy_paged", COPY, COPY_BLOCKS },
	[GB_ASK] = { "gb_ask", COPY, 1 },
	[GB_COMPARE] = { "gb_compare", COPY, COPY_BLOCKS },
	[GB_TALLY] = { "gb_tally", COPY, 1 },
	[GB_COUNT] = { "gb_count", TABLE, 1 },
	[GB_ADMIT] = { "gb_admit", TABLE, 1 },
	[GB_COMMIT] = { "gb_commit", TABLE, 1 },
	[GB_DROP] = { "gb_drop", TABLE, 1 },
	[GB_RESIZE] = { "gb_resize", TABLE, 1 },
	[GB_SCORE] = { "gb_score", GUESS },	/* launched with a block for each expert */
	[GB_FORESEE] = { "gb_foresee", GUESS }, /* and with one for a few tokens */
	[GB_CHOOSE] = { "gb_choose", GUESS, 1 },
	[GB_HALT] = { "gb_halt", GUESS, 1 },
};

/* It outlives the context, so a second model's counts continue from the first's. */
static struct gb_mirror *mirror_of(const struct gb_device *dev)
{
	struct gb_mirror *mirror;

	if (gb_stats.gpu[dev->ordinal])
		return container_of(gb_stats.gpu[dev->ordinal], struct gb_mirror, counters);
	mirror = mmap(NULL, sizeof(*mirror), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		      -1, 0);
	if (mirror == MAP_FAILED)
		return NULL;
	gb_stats.gpu[dev->ordinal] = &mirror->counters;
	return mirror;
}

static CUresult start_counters(struct gb_helpers *helpers, struct gb_device *dev)
{
	struct gb_mirror *mirror = mirror_of(dev);
	struct gb_common *common;
	CUdeviceptr on_gpu;
	CUresult err;

	if (!mirror || !gb_arena_grow(&helpers->common, dev, sizeof(*common)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	err = gb_cu.cuMemHostRegister_v2(mirror, sizeof(*mirror), CU_MEMHOSTREGISTER_DEVICEMAP);
	if (err)
		return err;
	helpers->mirror = mirror;
	err = gb_cu.cuMemHostGetDevicePointer_v2(&on_gpu, mirror, 0);
	if (err)
		return err;

	common = (struct gb_common *)helpers->common.base;
	helpers->mirror_on_gpu = (struct gb_mirror *)on_gpu;
	helpers->counting =
		(struct gb_counting){ &common->counters, &helpers->mirror_on_gpu->counters };
	helpers->forecast = &common->forecast;
	helpers->columns = &common->columns;
	err = gb_cu.cuMemsetD8Async((CUdeviceptr)common, 0, sizeof(*common), helpers->side);
	if (!err)
		err = gb_cu.cuMemcpyHtoDAsync_v2((CUdeviceptr)&common->counters, &mirror->counters,
						 sizeof(mirror->counters), helpers->side);
	return err ? err : gb_cu.cuStreamSynchronize(helpers->side);
}

CUresult gb_helpers_start(struct gb_helpers *helpers, struct gb_device *dev)
{
	CUresult err = CUDA_SUCCESS;

	for (int i = 0; !err && i < GB_HELPER_MODULES; i++)
		err = gb_cu.cuModuleLoadData(&helpers->modules[i], sources[i]);
	for (int i = 0; !err && i < GB_HELPERS; i++)
		err = gb_cu.cuModuleGetFunction(
			&helpers->kernels[i], helpers->modules[kernels[i].module], kernels[i].name);
	if (!err)
		err = gb_cu.cuStreamCreate(&helpers->side, CU_STREAM_NON_BLOCKING);
	if (!err)
		err = gb_cu.cuEventCreate(&helpers->caught_up, CU_EVENT_DISABLE_TIMING);
	return err ? err : start_counters(helpers, dev);
}

void gb_helpers_stop(struct gb_helpers *helpers, bool alive)
{
	if (alive && helpers->side) {
		gb_cu.cuStreamSynchronize(helpers->side);
		gb_cu.cuStreamDestroy_v2(helpers->side);
	}
	if (alive && helpers->caught_up)
		gb_cu.cuEventDestroy_v2(helpers->caught_up);
	if (alive && helpers->mirror)
		gb_cu.cuMemHostUnregister(helpers->mirror);
	for (int i = 0; alive && i < GB_HELPER_MODULES && helpers->modules[i]; i++)
		gb_cu.cuModuleUnload(helpers->modules[i]);
	gb_arena_release(&helpers->common);
	*helpers = (struct gb_helpers){ 0 };
}

/* The mode is relaxed because another thread's capture would forbid the query. */
bool gb_helpers_catch_up(const struct gb_helpers *helpers, CUstream stream, uint64_t milliseconds)
{
	static const struct timespec interval = { .tv_nsec = 20000 };
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	CUresult err = gb_cu.cuEventRecord(helpers->caught_up, stream);
	uint64_t limit = gb_now() + milliseconds;

	if (!err)
		while ((err = gb_cu.cuEventQuery(helpers->caught_up)) == CUDA_ERROR_NOT_READY &&
		       gb_now() < limit)
			nanosleep(&interval, NULL);
	gb_restore_capture_mode(mode);
	return !err;
}

size_t gb_helpers_take_news(struct gb_helpers *helpers, size_t count)
{
	size_t first = helpers->news_taken + count <= GB_NEWS_ENTRIES ? helpers->news_taken : 0;

	memset(&helpers->mirror->news[first], 0, count * sizeof(struct gb_news));
	helpers->news_taken = first + count;
	return first;
}

CUresult gb_helper_launch(const struct gb_helpers *helpers, enum gb_helper which, CUstream stream,
			  void *arg)
{
	return gb_launch_own(helpers->kernels[which], kernels[which].blocks, GB_THREADS, stream,
			     arg);
}

CUresult gb_helper_copy(const struct gb_helpers *helpers, CUstream stream, CUdeviceptr dst,
			CUdeviceptr src, size_t size)
{
	struct gb_paged_copy copy = { .whole = { (u8 *)dst, (const u8 *)src, size } };

	return size ? gb_helper_launch(helpers, GB_COPY_PAGED, stream, &copy) : CUDA_SUCCESS;
}
