#include "tiers/move.h"

#include "base/lock.h"

#define MAX_BLOCKS 512

GB_EMBED_TEXT(gb_move_ptx, "libshim/tiers/move_kernels.ptx");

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
	return gb_launch_own((CUfunction)kernel, (unsigned int)min_size(tiles, MAX_BLOCKS),
			     GB_MOVE_THREADS, stream, move);
}
