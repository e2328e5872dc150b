#include "memory/write_ahead.h"

#include <stdlib.h>

#include "base/stats.h"
#include "memory/exchange.h"
#include "memory/extent.h"
#include "policy/sizes.h"
#include "tiers/move.h"

#define MOST_COPIES 128
/* They take the link for at most this fraction of a second. */
#define SECOND_SHARE 4
#define WINDOWS (2 * GB_LARGEST_PAGED * MOST_COPIES)
#define SUMS (GB_SCAN_BLOCKS * sizeof(struct gb_sum))

/* Its source has an address of its own, because the program may unmap a borrowed one at any time.
 */
struct copy {
	struct gb_scan scan;
	struct gb_backing source, spare;
	struct gb_twin twin;
};

/* It is garbage from the start, because the wait may run out with its kernels still queued. */
struct batch {
	struct gb_garbage garbage;
	struct gb_device *dev;
	CUstream stream;
	CUdeviceptr windows;
	struct gb_arena sums;
	size_t count;
	struct copy copies[MOST_COPIES];
};

struct writer {
	struct gb_pastime pastime;
	struct gb_device *dev;
	size_t cut, end; /* the part of the ranking that is still to be done */
	size_t left;	 /* bytes: the drain waits for them too, and must not run out for that */
	struct batch *batch;
};

static void end_copy(struct gb_device *dev, const struct copy *copy, bool has_digest)
{
	gb_tier_vram.unmap(&copy->source, copy->scan.src);
	gb_tier_driver.unmap(&copy->spare, copy->scan.dst);
	gb_spare_put(dev, &copy->spare, has_digest ? copy->twin : (struct gb_twin){ 0 });
}

static void release(struct gb_garbage *garbage, bool alive)
{
	struct batch *batch = container_of(garbage, struct batch, garbage);
	bool entered = alive && batch->stream && !gb_cu.cuCtxPushCurrent_v2(garbage->ctx);

	/* The drain may have ended before the last copy was launched. */
	if (entered && gb_cu.cuStreamSynchronize(batch->stream))
		gb_cu.cuCtxSynchronize();
	for (struct copy *copy = batch->copies; copy < batch->copies + batch->count; copy++)
		end_copy(batch->dev, copy,
			 entered && !gb_scan_result(&copy->scan, batch->stream, &copy->twin.sum));
	if (entered) {
		gb_cu.cuStreamDestroy_v2(batch->stream);
		gb_pop_context();
	}
	gb_arena_release(&batch->sums);
	if (batch->windows)
		gb_cu.cuMemAddressFree(batch->windows, WINDOWS);
	if (!gb_paged_regions)
		gb_spares_yield(batch->dev, SIZE_MAX);
	free(batch);
}

static struct batch *new_batch(struct gb_device *dev)
{
	struct batch *batch = calloc(1, sizeof(*batch));
	CUcontext ctx = gb_current_context();
	CUdeviceptr windows;
	CUstream stream;

	if (!batch)
		return NULL;
	batch->dev = dev;
	batch->garbage = (struct gb_garbage){ .ctx = ctx, .user = ctx, .release = release };
	if (!gb_garbage_add(dev, &batch->garbage)) {
		free(batch);
		return NULL;
	}
	if (!gb_arena_grow(&batch->sums, dev, MOST_COPIES * SUMS) ||
	    gb_cu.cuMemAddressReserve(&windows, WINDOWS, dev->granule, 0, 0))
		return NULL;
	batch->windows = windows;
	if (gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING))
		return NULL;
	batch->stream = stream;
	return batch;
}

static CUresult start_copy(struct copy *copy, CUstream stream)
{
	CUresult err = gb_tier_vram.map(&copy->source, copy->scan.src);

	if (err)
		return err;
	err = gb_tier_driver.map(&copy->spare, copy->scan.dst);
	if (err)
		goto unmap_source;
	err = gb_scan_launch(&copy->scan, stream);
	if (!err)
		return CUDA_SUCCESS;
	gb_tier_driver.unmap(&copy->spare, copy->scan.dst);
unmap_source:
	gb_tier_vram.unmap(&copy->source, copy->scan.src);
	return err;
}

/* Only the driver's own RAM will do, because it waits for the GPU to register any other. */
static bool write_ahead(struct batch *batch, const struct gb_extent *extent)
{
	CUdeviceptr window = batch->windows + 2 * GB_LARGEST_PAGED * batch->count;
	struct gb_spare_wish wish = gb_extent_wish(extent, GB_RAM);
	struct copy *copy = &batch->copies[batch->count];
	struct gb_twin old;

	*copy = (struct copy){ .scan = { window, extent->size, window + GB_LARGEST_PAGED,
					 batch->sums.base + SUMS * batch->count },
			       .source = extent->backing,
			       .twin = gb_extent_twin(extent) };
	wish.unregistered = true;
	if (!gb_spare_take(batch->dev, wish, &copy->spare, &old))
		return true;
	if (start_copy(copy, batch->stream)) {
		gb_spare_put(batch->dev, &copy->spare, old);
		return false;
	}
	gb_stats.written_ahead_bytes += extent->size;
	return ++batch->count < MOST_COPIES;
}

static bool lacks_a_twin(const struct gb_extent *extent)
{
	struct gb_twin twin = gb_twin_of(extent->region->dev, gb_extent_wish(extent, GB_RAM));

	return !twin.of || (!twin.weights && twin.made < extent->use.used);
}

static bool step(struct gb_pastime *pastime)
{
	struct writer *writer = container_of(pastime, struct writer, pastime);
	struct gb_piece *piece =
		gb_ranking_misplaced(&writer->dev->ranking, writer->cut, &writer->end, GB_RAM);
	struct gb_extent *extent;

	if (!piece || piece->place != GB_VRAM)
		return piece;
	extent = container_of(piece, struct gb_extent, piece);
	if (!gb_extent_is_exchangeable(extent) || !lacks_a_twin(extent))
		return true;
	if (extent->size > writer->left)
		return false;
	writer->left -= extent->size;
	if (!writer->batch)
		writer->batch = new_batch(writer->dev);
	return writer->batch && write_ahead(writer->batch, extent);
}

CUresult gb_pause_to_evict(struct gb_device *dev, enum gb_patience patience, size_t cut)
{
	struct writer writer = { .pastime = { step },
				 .dev = dev,
				 .cut = cut,
				 .end = gb_ranking_size(&dev->ranking),
				 .left = dev->ram_speed / SECOND_SHARE };
	bool can_write = dev->spare_ram && !dev->garbage && gb_move_is_loaded();

	return gb_pause_after(dev, patience, can_write ? &writer.pastime : NULL);
}
