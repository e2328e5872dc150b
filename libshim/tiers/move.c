#include "tiers/move.h"

#include <stdatomic.h>

#include "base/lock.h"

#define MAX_BLOCKS 512
/* These keep any link busy, and leave most of the GPU to others. */
#define COPYING_BLOCKS 12

GB_EMBED_TEXT(gb_move_ptx, "libshim/tiers/move_kernels.ptx");

/* The contexts that have the kernels. Any more than these do without. */
static _Atomic CUcontext loaded[4 * GB_MAX_DEVICES];

/* A library belongs to no context, so one serves them all for the life of the process. */
static CUresult launch(const char *name, CUkernel *kernel, size_t blocks, CUstream stream,
		       void *arg)
{
	static struct gb_lock lock = GB_LOCK_INIT(GB_RANK_LEAF);
	static CUlibrary library;
	CUresult err = CUDA_SUCCESS;

	gb_lock(&lock);
	if (!library)
		err = gb_cu.cuLibraryLoadData(&library, gb_move_ptx, NULL, NULL, 0, NULL, NULL, 0);
	if (!err && !*kernel)
		err = gb_cu.cuLibraryGetKernel(kernel, library, name);
	gb_unlock(&lock);
	if (err)
		return err;
	return gb_launch_own((CUfunction)*kernel, (unsigned int)blocks, GB_MOVE_THREADS, stream,
			     arg);
}

CUresult gb_move_launch(struct gb_move *move, CUstream stream)
{
	size_t tiles =
		round_up(move->width, GB_MOVE_TILE) / GB_MOVE_TILE * move->rows * move->slices;
	static CUkernel kernel;

	return launch("gb_move", &kernel, clamp_size(tiles, 1, MAX_BLOCKS), stream, move);
}

static size_t blocks_of(const struct gb_scan *scan)
{
	return scan->dst ? COPYING_BLOCKS : GB_SCAN_BLOCKS;
}

CUresult gb_scan_launch(struct gb_scan *scan, CUstream stream)
{
	static CUkernel kernel;

	return launch("gb_scan", &kernel, blocks_of(scan), stream, scan);
}

CUresult gb_scan_result(const struct gb_scan *scan, CUstream stream, struct gb_sum *sum)
{
	struct gb_sum parts[GB_SCAN_BLOCKS];
	size_t count = blocks_of(scan);
	CUresult err = gb_cu.cuMemcpyDtoHAsync_v2(parts, scan->sums, count * sizeof(*sum), stream);
	CUresult waited = gb_cu.cuStreamSynchronize(stream);

	if (err || waited)
		return err ? err : waited;
	*sum = (struct gb_sum){ 0 };
	for (size_t i = 0; i < count; i++) {
		sum->low += parts[i].low;
		sum->high += parts[i].high;
	}
	return CUDA_SUCCESS;
}

static _Atomic CUcontext *entry_of(CUcontext ctx)
{
	for (size_t i = 0; i < ARRAY_SIZE(loaded); i++)
		if (loaded[i] == ctx)
			return &loaded[i];
	return NULL;
}

bool gb_move_is_loaded(void)
{
	CUcontext ctx = gb_current_context();

	return ctx && entry_of(ctx);
}

void gb_move_load(CUcontext ctx)
{
	_Atomic CUcontext *vacant = entry_of(NULL);
	CUstreamCaptureMode mode;
	CUstream stream;

	gb_assert_held(GB_RANK_CORE);
	if (!vacant || entry_of(ctx) || gb_cu.cuCtxPushCurrent_v2(ctx))
		return;
	mode = gb_relax_capture_mode();
	if (!gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) {
		if (!gb_move_launch(&(struct gb_move){ 0 }, stream) &&
		    !gb_scan_launch(&(struct gb_scan){ 0 }, stream))
			*vacant = ctx;
		gb_cu.cuStreamDestroy_v2(stream);
	}
	gb_restore_capture_mode(mode);
	gb_pop_context();
}

void gb_move_forget(CUcontext ctx)
{
	_Atomic CUcontext *entry = entry_of(ctx);

	if (entry)
		*entry = NULL;
}
