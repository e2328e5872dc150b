#include "memory/disk_transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/shim.h"
#include "budget/accounts.h"
#include "disk/pager.h"
#include "memory/extent.h"

/* For what passes between the disk and the GPU. Enough to keep every reader busy. */
#define BOUNCE (8 * MiB)

/* One end of a run of bytes that is all on disk, or none. */
struct place {
	CUdeviceptr addr;
	bool host;
	struct gb_pager *pager; /* or NULL */
	size_t offset;
};

struct job {
	const struct gb_transfer *t;
	CUstream stream;
	char *bounce;
};

bool gb_disk_touched(struct gb_range range)
{
	const struct gb_region *region =
		gb_accounts.disk.now && range.size ? gb_region_find(range.start) : NULL;

	return region && region->pager &&
	       gb_region_on_disk(region, range.start - region->range.start,
				 min_size(range.size, region->range.size));
}

CUresult gb_disk_refuse(const char *what)
{
	gb_error("%s cannot reach weights that are on disk; raise --ram, or do without --disk",
		 what);
	return CUDA_ERROR_NOT_SUPPORTED;
}

/* Cuts @size down to such a run. */
static struct place place_of(CUdeviceptr addr, bool host, size_t *size)
{
	const struct gb_region *region = addr && !host ? gb_region_find(addr) : NULL;
	struct place place = { .addr = addr, .host = host };
	const struct gb_extent *first, *last;

	if (!region || !region->pager)
		return place;
	place.offset = addr - region->range.start;
	first = last = gb_extent_at(region, place.offset);
	while (last + 1 < region->extents + region->count &&
	       last[1].offset < place.offset + *size &&
	       gb_extent_on_disk(last + 1) == gb_extent_on_disk(first))
		last++;
	*size = min_size(*size, last->offset + last->size - place.offset);
	place.pager = gb_extent_on_disk(first) ? region->pager : NULL;
	return place;
}

static CUresult in_memory(const struct job *job, CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	struct gb_transfer t =
		gb_linear((struct gb_side){ .addr = dst }, (struct gb_side){ .addr = src }, size);

	t.fill = !src;
	t.pattern = job->t->pattern;
	return gb_transfer_run(&t, job->stream, true);
}

static CUresult take(const struct job *job, struct place dst, struct place src, void *to,
		     size_t size)
{
	if (src.pager)
		gb_pager_read(src.pager, src.offset, to, size);
	else if (src.addr)
		return in_memory(job, (CUdeviceptr)to, src.addr, size);
	else
		for (size_t i = 0; i < size; i++)
			((char *)to)[i] = (char)(job->t->pattern >> 8 * ((dst.addr + i) % 4));
	return CUDA_SUCCESS;
}

static CUresult put(const struct job *job, struct place dst, const void *from, size_t size)
{
	int err;

	if (!dst.pager)
		return in_memory(job, dst.addr, (CUdeviceptr)from, size);
	err = gb_pager_write(dst.pager, dst.offset, from, size);
	if (!err)
		return CUDA_SUCCESS;
	gb_error("--disk: cannot write weights in %s: %s", gb_options.disk, strerror(err));
	return err == EFAULT ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
}

/* May cut @size down. */
static CUresult copy_run(struct job *job, struct place dst, struct place src, size_t *size)
{
	CUresult err;

	if (!dst.pager && !src.pager)
		return in_memory(job, dst.addr, src.addr, *size);
	if (src.host)
		return put(job, dst, (const void *)src.addr, *size);
	if (dst.host)
		return take(job, dst, src, (void *)dst.addr, *size);

	if (!job->bounce)
		job->bounce = malloc(BOUNCE);
	if (!job->bounce)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*size = min_size(*size, BOUNCE);
	err = take(job, dst, src, job->bounce, *size);
	return err ? err : put(job, dst, job->bounce, *size);
}

static CUdeviceptr byte_at(const struct gb_transfer *t, const struct gb_side *side, size_t row,
			   size_t x)
{
	return side->addr ?
		       side->addr + row / t->rows * side->slice + row % t->rows * side->pitch + x :
		       0;
}

CUresult gb_disk_transfer(const struct gb_transfer *t, bool to_host, bool from_host,
			  CUstream stream)
{
	struct job job = { t, stream, NULL };
	CUstreamCaptureMode mode;
	CUresult err;

	if (gb_stream_capturing(stream))
		return gb_disk_refuse("a copy or memset in a graph");
	if (t->dst.array || t->src.array)
		return gb_disk_refuse("a copy with an array");

	mode = gb_relax_capture_mode();
	err = gb_cu.cuStreamSynchronize(stream);
	for (size_t row = 0; row < t->rows * t->slices && !err; row++) {
		for (size_t x = 0, size; x < t->width && !err; x += size) {
			struct place dst, src;

			size = t->width - x;
			dst = place_of(byte_at(t, &t->dst, row, x), to_host, &size);
			src = place_of(byte_at(t, &t->src, row, x), from_host, &size);
			err = copy_run(&job, dst, src, &size);
		}
	}
	if (!err)
		err = gb_cu.cuStreamSynchronize(stream);
	gb_restore_capture_mode(mode);
	free(job.bounce);
	return err;
}
