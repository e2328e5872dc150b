#include "memory/disk_transfer.h"

#include "base/log.h"
#include "budget/accounts.h"
#include "memory/extent.h"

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
	gb_error("%s cannot reach weights that are on disk; raise --ram, or use a smaller model",
		 what);
	return CUDA_ERROR_NOT_SUPPORTED;
}
