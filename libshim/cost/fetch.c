/*
 * Times the link as the expert cache uses it. On some machines a kernel reads RAM more slowly than
 * the copy engine does, and more slowly still over a range that the address caches cannot cover.
 */
#include <stdlib.h>

#include "accel/accel_kernels.h"
#include "base/size.h"
#include "budget/headroom.h"
#include "cost/measure.h"
#include "host/hostmem.h"
#include "tiers/tier.h"

#define PIECE (32 * MiB)
/* The driver takes about a second to pin so many. */
#define MAX_PIECES 64
/* It takes at most this fraction of the spare RAM, and of the card's size. */
#define SHARE 4
#define BLOCKS 256
#define ROUNDS 3

/* gb_copy_paged reads RAM as the kernels that fill the cache's slots do, and needs no cache. */
GB_EMBED_TEXT(gb_timed_ptx, "libshim/accel/copy_kernels.ptx");

/* One piece of VRAM at @base, and then the pieces of RAM. */
struct sample {
	CUdeviceptr base;
	size_t count;
	struct gb_backing pieces[1 + MAX_PIECES];

	CUmodule module;
	CUfunction kernel;
	CUstream stream;
	CUevent start, end;
};

static CUresult read_all(const struct sample *sample, float *milliseconds)
{
	CUresult drained, err = gb_cu.cuEventRecord(sample->start, sample->stream);

	for (size_t i = 1; !err && i < sample->count; i++) {
		struct gb_paged_copy copy = {
			.whole = { (u8 *)sample->base, (const u8 *)sample->base + i * PIECE, PIECE }
		};

		err = gb_launch_own(sample->kernel, BLOCKS, GB_THREADS, sample->stream, &copy);
	}
	if (!err)
		err = gb_cu.cuEventRecord(sample->end, sample->stream);
	/* After a failure too: the range is about to be unmapped. */
	drained = gb_cu.cuStreamSynchronize(sample->stream);
	if (err || drained)
		return err ? err : drained;
	return gb_cu.cuEventElapsedTime(milliseconds, sample->start, sample->end);
}

static size_t best_speed(struct sample *sample)
{
	double bytes = (double)((sample->count - 1) * PIECE);
	float milliseconds;
	size_t best = 0;
	bool ready = !gb_cu.cuModuleLoadData(&sample->module, gb_timed_ptx) &&
		     !gb_cu.cuModuleGetFunction(&sample->kernel, sample->module, "gb_copy_paged") &&
		     !gb_cu.cuStreamCreate(&sample->stream, CU_STREAM_NON_BLOCKING) &&
		     !gb_cu.cuEventCreate(&sample->start, 0) &&
		     !gb_cu.cuEventCreate(&sample->end, 0);

	for (int round = 0; ready && round < ROUNDS; round++) {
		if (read_all(sample, &milliseconds) || milliseconds <= 0)
			break;
		best = max_size(best, (size_t)(bytes * 1000 / milliseconds));
	}
	if (sample->end)
		gb_cu.cuEventDestroy_v2(sample->end);
	if (sample->start)
		gb_cu.cuEventDestroy_v2(sample->start);
	if (sample->stream)
		gb_cu.cuStreamDestroy_v2(sample->stream);
	if (sample->module)
		gb_cu.cuModuleUnload(sample->module);
	return min_size(best, GB_SPEED_LIMIT);
}

static bool add_piece(struct sample *sample, const struct gb_tier *tier, CUdevice dev)
{
	struct gb_backing *piece = &sample->pieces[sample->count];

	*piece = (struct gb_backing){ .tier = tier, .dev = dev, .size = PIECE };
	if (gb_backing_place(piece, sample->base + sample->count * PIECE))
		return false;
	sample->count++;
	return true;
}

/* Experts are most often in anon, which is also had several times as quickly as the others. */
static size_t measure(struct sample *sample, CUdevice dev, size_t wanted)
{
	const struct gb_tier *const tiers[] = { &gb_tier_anon, &gb_tier_driver, &gb_tier_memfd };
	size_t speed = 0;

	if (gb_cu.cuMemAddressReserve(&sample->base, (1 + wanted) * PIECE, PIECE, 0, 0))
		return 0;
	if (add_piece(sample, &gb_tier_vram, dev))
		for (size_t i = 0; i < ARRAY_SIZE(tiers); i++)
			while (sample->count <= wanted && add_piece(sample, tiers[i], dev))
				;
	if (sample->count > 1)
		speed = best_speed(sample);
	while (sample->count--)
		gb_backing_remove(&sample->pieces[sample->count],
				  sample->base + sample->count * PIECE);
	gb_cu.cuMemAddressFree(sample->base, (1 + wanted) * PIECE);
	return speed;
}

size_t gb_measure_fetch(CUdevice dev)
{
	struct sample *sample = calloc(1, sizeof(*sample));
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	struct gb_card card;
	size_t speed = 0;

	if (sample && gb_card_describe(&card, dev)) {
		size_t size = min_size(gb_host_spare("", 0), card.total) / SHARE;

		speed = measure(sample, dev, min_size(size / PIECE, MAX_PIECES));
	}
	gb_restore_capture_mode(mode);
	free(sample);
	return speed;
}
