/*
 * The copy engine does the work, because it reads RAM faster than a kernel and leaves the cores to
 * the program. Each call has a fixed cost, in which PCIe 5 could have carried 150 KiB. So
 * neighbours that touch go in one copy, and from driver 570 on many copies go in one batch.
 */
#include "accel/ranges.h"

#include "base/lock.h"
#include "memory/disk_transfer.h"
#include "memory/extent.h"
#include "memory/transfer.h"

#define BATCH 64

struct batch {
	CUdeviceptr dsts[BATCH], srcs[BATCH];
	size_t sizes[BATCH], count;
};

static bool is_chosen(const struct gb_ranges *ranges, size_t index)
{
	return index < ranges->count &&
	       (!ranges->chosen || ranges->chosen[index / 32] >> index % 32 & 1);
}

/* The next neighbours from *@index on, as offsets. Its size is 0 if there are no more. */
static struct gb_range next_run(const struct gb_ranges *ranges, size_t *index)
{
	size_t start, last = *index;

	while (last < ranges->count && !is_chosen(ranges, last))
		last++;
	if (last >= ranges->count)
		return (struct gb_range){ 0 };
	start = last * ranges->stride;
	while (ranges->size >= ranges->stride && is_chosen(ranges, last + 1))
		last++;
	*index = last + 1;
	return (struct gb_range){
		start, min_size(last * ranges->stride + ranges->size, ranges->span) - start
	};
}

static CUresult submit(struct batch *batch, CUstream stream)
{
	CUmemcpyAttributes how = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
				   .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE };
	size_t count = batch->count, first = 0, failed;

	batch->count = 0;
	if (!count)
		return CUDA_SUCCESS;
	if (gb_cu.cuMemcpyBatchAsync_v2)
		return gb_cu.cuMemcpyBatchAsync_v2(batch->dsts, batch->srcs, batch->sizes, count,
						   &how, &first, 1, stream);
	return gb_cu.cuMemcpyBatchAsync(batch->dsts, batch->srcs, batch->sizes, count, &how, &first,
					1, &failed, stream);
}

/* No copy of a batch crosses the edge of an extent, which registered memory would refuse. */
static CUresult in_batches(CUdeviceptr copy, const struct gb_ranges *ranges,
			   const struct gb_region *region, CUstream stream)
{
	size_t base = ranges->start - region->range.start, index = 0;
	struct batch batch = { .count = 0 };
	struct gb_range run = { 0 };
	CUresult err = CUDA_SUCCESS;

	while (!err && (run.size || (run = next_run(ranges, &index)).size)) {
		const struct gb_extent *extent = gb_extent_at(region, base + run.start);
		size_t size = min_size(run.size, extent->offset + extent->size - base - run.start);

		batch.dsts[batch.count] = copy + run.start;
		batch.srcs[batch.count] = ranges->start + run.start;
		batch.sizes[batch.count] = size;
		run = (struct gb_range){ run.start + size, run.size - size };
		if (++batch.count == BATCH)
			err = submit(&batch, stream);
	}
	return err ? err : submit(&batch, stream);
}

/* The region of @ranges, if they can go in batches. A graph cannot hold one. */
static const struct gb_region *batched_region(const struct gb_ranges *ranges, CUstream stream)
{
	const struct gb_region *region = ranges->count > 1 ? gb_region_find(ranges->start) : NULL;

	if (!region || ranges->span > region->range.start + region->range.size - ranges->start ||
	    (!gb_cu.cuMemcpyBatchAsync_v2 && !gb_cu.cuMemcpyBatchAsync) ||
	    gb_disk_touched((struct gb_range){ ranges->start, ranges->span }) ||
	    gb_stream_capturing(stream))
		return NULL;
	return region;
}

CUresult gb_stage_ranges(CUdeviceptr copy, struct gb_ranges ranges, CUstream stream)
{
	const struct gb_region *region = batched_region(&ranges, stream);
	CUresult err = CUDA_SUCCESS;
	struct gb_range run;
	size_t index = 0;

	gb_assert_held(GB_RANK_GATE);
	/* The driver refuses batches on some streams. To copy a part again does no harm. */
	if (region && !in_batches(copy, &ranges, region, stream))
		return CUDA_SUCCESS;
	while (!err && (run = next_run(&ranges, &index)).size)
		err = gb_transfer_fetch(copy + run.start, ranges.start + run.start, run.size,
					stream);
	return err;
}
