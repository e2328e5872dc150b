#include "tiers/move.h"

#include <stdatomic.h>

#include "base/lock.h"

#define MAX_BLOCKS 512

GB_EMBED_TEXT(gb_move_ptx, "libshim/tiers/move_kernels.ptx");

/* The contexts that have the kernel. Any more than these do without. */
static _Atomic CUcontext loaded[4 * GB_MAX_DEVICES];

/* A library belongs to no context, so one serves them all for the life of the process. */
static CUresult find_kernel(CUkernel *out)
{
	static struct gb_lock lock = GB_LOCK_INIT(GB_RANK_LEAF);
	static CUlibrary library;
	static CUkernel kernel;
	CUresult err = CUDA_SUCCESS;

	gb_lock(&lock);
	if (!library)
		err = gb_cu.cuLibraryLoadData(&library, gb_move_ptx, NULL, NULL, 0, NULL, NULL, 0);
	if (!err && !kernel)
		err = gb_cu.cuLibraryGetKernel(&kernel, library, "gb_move");
	*out = kernel;
	gb_unlock(&lock);
	return err;
}

CUresult gb_move_launch(struct gb_move *move, CUstream stream)
{
	size_t tiles =
		round_up(move->width, GB_MOVE_TILE) / GB_MOVE_TILE * move->rows * move->slices;
	CUkernel kernel;
	CUresult err = find_kernel(&kernel);

	if (err)
		return err;
	return gb_launch_own((CUfunction)kernel, (unsigned int)clamp_size(tiles, 1, MAX_BLOCKS),
			     GB_MOVE_THREADS, stream, move);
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
		if (!gb_move_launch(&(struct gb_move){ 0 }, stream))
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
