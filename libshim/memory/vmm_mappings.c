#include "memory/vmm_mappings.h"

#include "base/lock.h"

static struct gb_lock lock = GB_LOCK_INIT(GB_RANK_LEAF);
static struct gb_rangemap mappings;

bool gb_vmm_mapping_add(struct gb_vmm_mapping *mapping)
{
	bool added;

	gb_lock(&lock);
	added = gb_rangemap_add(&mappings, &mapping->range);
	gb_unlock(&lock);
	return added;
}

void gb_vmm_mapping_remove(struct gb_vmm_mapping *mapping)
{
	gb_lock(&lock);
	gb_rangemap_remove(&mappings, &mapping->range);
	gb_unlock(&lock);
}

bool gb_vmm_mapping_find(struct gb_range range, struct gb_vmm_mapping *out)
{
	struct gb_range *found;

	gb_lock(&lock);
	found = gb_rangemap_find(&mappings, range.start, range.size);
	if (found)
		*out = *container_of(found, struct gb_vmm_mapping, range);
	gb_unlock(&lock);
	return found;
}
