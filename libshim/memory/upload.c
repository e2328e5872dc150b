#include "memory/upload.h"

#include <sys/mman.h>
#include <unistd.h>

#include "budget/accounts.h"
#include "cuda/captures.h"
#include "memory/backlog.h"
#include "memory/disk_transfer.h"
#include "memory/extent.h"
#include "memory/late.h"

/* Less is not worth a search of the process's mappings. */
#define SMALLEST MiB

/* Linux 5.4, and newer than the oldest C library that is supported. */
#ifndef MADV_COLD
#define MADV_COLD 20
#define MADV_PAGEOUT 21
#endif

/* Under gb_core_lock. */
static struct gb_region *late_region_at(CUdeviceptr addr)
{
	struct gb_region *region = gb_region_find(addr);

	return region && region->backlog && !region->freed ? region : NULL;
}

/* What runs from one allocation into another is refused by the hooks, and by the driver. */
CUresult gb_await_range(struct gb_range range)
{
	struct gb_region *region;
	CUresult err;

	if (!range.size || !gb_region_find(range.start))
		return CUDA_SUCCESS;
	gb_lock(&gb_core_lock);
	region = late_region_at(range.start);
	err = region ? gb_late_await(region, range) : CUDA_SUCCESS;
	gb_unlock(&gb_core_lock);
	return err;
}

CUresult gb_await_transfer(const struct gb_transfer *t)
{
	struct gb_transfer reversed = *t;
	CUresult err = gb_await_range(gb_transfer_written(t));

	reversed.dst = t->src;
	return err ? err : gb_await_range(gb_transfer_written(&reversed));
}

/* Whether all of @range is in one region, and some of it is late. */
static bool has_late_part(struct gb_range range)
{
	const struct gb_region *region;
	bool found = false;
	size_t offset;

	gb_lock(&gb_core_lock);
	region = late_region_at(range.start);
	offset = region ? range.start - region->range.start : 0;
	if (region && range.size <= region->range.size - offset)
		for (const struct gb_extent *extent = gb_extent_at(region, offset);
		     extent <= gb_extent_at(region, offset + range.size - 1); extent++)
			found |= extent->backing.late;
	gb_unlock(&gb_core_lock);
	return found;
}

/*
 * ggml clears the padding of each tensor before it uploads any. CUDA reads pageable memory during
 * the call, so the stream has no say in what the source holds.
 */
static bool can_be_put_off(const struct gb_transfer *t, CUstream stream, struct gb_mapped *source)
{
	if (!t->width || t->rows != 1 || t->slices != 1 || t->batched ||
	    !gb_region_find(t->dst.addr) || (gb_any_capture_open() && gb_stream_capturing(stream)))
		return false;
	if (t->fill)
		return !t->pattern && has_late_part(gb_transfer_written(t));
	return t->width >= SMALLEST && t->src.addr && !gb_memory_type(t->src.addr) &&
	       has_late_part(gb_transfer_written(t)) &&
	       gb_mapped_find((const void *)t->src.addr, source) && t->width <= source->size;
}

/* Cuts @size down to what is in the extent at @addr. False if the caller is to copy that. */
static bool put_off_part(CUdeviceptr addr, size_t *size, const struct gb_mapped *source)
{
	const struct gb_region *region;
	bool taken = false;

	gb_lock(&gb_core_lock);
	region = late_region_at(addr);
	if (region) {
		size_t offset = addr - region->range.start;
		const struct gb_extent *extent = gb_extent_at(region, offset);

		*size = min_size(*size, extent->offset + extent->size - offset);
		taken = extent->backing.late && gb_backlog_add(extent, offset, source, *size);
	}
	gb_unlock(&gb_core_lock);
	return taken;
}

/* The bytes of @t from @start to before @end. */
static CUresult copy_now(struct gb_transfer t, size_t start, size_t end, CUstream stream,
			 bool blocking, gb_copy_fn copy)
{
	CUresult err;

	if (start == end)
		return CUDA_SUCCESS;
	t.dst.addr += start;
	t.src.addr += t.fill ? 0 : start;
	t.width = end - start;
	err = gb_await_transfer(&t);
	return err ? err : copy(&t, stream, blocking);
}

bool gb_upload_put_off(const struct gb_transfer *t, CUstream stream, bool blocking, gb_copy_fn copy,
		       CUresult *err)
{
	struct gb_mapped source = { 0 };
	size_t done = 0;

	if (!can_be_put_off(t, stream, &source))
		return false;
	*err = CUDA_SUCCESS;
	for (size_t at = 0, size; !*err && at < t->width; at += size) {
		size = t->width - at;
		if (put_off_part(t->dst.addr + at, &size, t->fill ? NULL : &source)) {
			*err = copy_now(*t, done, at, stream, blocking, copy);
			done = at + size;
		}
		source.at += size;
		source.size = sub_floor(source.size, size);
	}
	if (!*err)
		*err = copy_now(*t, done, t->width, stream, blocking, copy);
	return true;
}

static void advise(uint64_t addr, size_t size, int advice)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), start = round_up(addr, page);

	madvise((void *)start, sub_floor(round_down(addr + size, page), start), advice);
}

/*
 * The engine has the whole file read ahead, and then as much RAM again is pinned. Where both do not
 * fit, the kernel evicts the oldest pages, which are the next to be uploaded, and so on until all
 * of the file has been read twice. Marking pages cold evicts nothing, so a reload is quick where
 * there is room.
 */
static void cool_source(const struct gb_transfer *t)
{
	const struct gb_region *region;
	struct gb_mapped mapped;

	if (t->width < SMALLEST || t->rows * t->slices != 1 || !t->src.addr || !gb_accounts.ram.now)
		return;
	region = gb_region_find(t->dst.addr);
	if (!region || !region->layout || region->roomy)
		return;
	/* Pinned memory cannot be evicted, and a model can come through it a MiB at a time. */
	if (gb_memory_type(t->src.addr) || !gb_mapped_find((const void *)t->src.addr, &mapped))
		return;
	advise(t->src.addr, min_size(t->width, mapped.size), MADV_COLD);
	/* The pager caches these, so they would be in RAM twice. Only a file's writers may ask. */
	if (gb_disk_touched((struct gb_range){ t->dst.addr, t->width }))
		advise(t->src.addr, min_size(t->width, mapped.size), MADV_PAGEOUT);
}

void gb_evict_end_of_source(const struct gb_transfer *t, size_t room)
{
	struct gb_mapped mapped;

	if (t->src.addr && gb_mapped_find((const void *)t->src.addr, &mapped) && mapped.size > room)
		advise(t->src.addr + room, mapped.size - room, MADV_PAGEOUT);
}

static void count(const struct gb_transfer *t)
{
	struct gb_region *region;

	if (t->fill || !gb_progress_is_wanted())
		return;
	region = gb_region_find(t->dst.addr);
	if (region && region->weights)
		gb_progress_advance(&region->tally, t->width * t->rows * t->slices);
}

void gb_uploaded(const struct gb_transfer *t)
{
	count(t);
	cool_source(t);
}
