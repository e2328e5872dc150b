#include "memory/upload.h"

#include <sys/mman.h>
#include <unistd.h>

#include "budget/accounts.h"
#include "host/mapped.h"
#include "memory/disk_transfer.h"
#include "memory/region.h"
#include "status/progress.h"

/* Less is not worth a search of the process's mappings. */
#define SMALLEST MiB

/* Linux 5.4, and newer than the oldest C library that is supported. */
#ifndef MADV_COLD
#define MADV_COLD 20
#define MADV_PAGEOUT 21
#endif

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
	size_t page, start, end;

	if (t->width < SMALLEST || t->rows * t->slices != 1 || !t->src.addr || !gb_accounts.ram.now)
		return;
	region = gb_region_find(t->dst.addr);
	if (!region || !region->layout)
		return;
	/* Pinned memory cannot be evicted, and a model can come through it a MiB at a time. */
	if (gb_memory_type(t->src.addr) || !gb_mapped_find((const void *)t->src.addr, &mapped))
		return;
	page = (size_t)sysconf(_SC_PAGESIZE);
	start = round_up(t->src.addr, page);
	end = round_down(t->src.addr + min_size(t->width, mapped.size), page);
	madvise((void *)start, sub_floor(end, start), MADV_COLD);
	/* The pager caches these, so they would be in RAM twice. Only a file's writers may ask. */
	if (gb_disk_touched((struct gb_range){ t->dst.addr, t->width }))
		madvise((void *)start, sub_floor(end, start), MADV_PAGEOUT);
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
