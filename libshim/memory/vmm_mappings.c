#include "memory/vmm_mappings.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gb_rangemap stand_ins;

bool gb_vmm_mapping_add(struct gb_vmm_mapping *stand_in)
{
	bool added;

	pthread_mutex_lock(&lock);
	added = gb_rangemap_add(&stand_ins, &stand_in->range);
	pthread_mutex_unlock(&lock);
	return added;
}

void gb_vmm_mapping_remove(struct gb_vmm_mapping *stand_in)
{
	pthread_mutex_lock(&lock);
	gb_rangemap_remove(&stand_ins, &stand_in->range);
	pthread_mutex_unlock(&lock);
}

bool gb_vmm_mapping_find(struct gb_range range, struct gb_vmm_mapping *out)
{
	struct gb_range *found;

	pthread_mutex_lock(&lock);
	found = gb_rangemap_find(&stand_ins, range.start, range.size);
	if (found)
		*out = *container_of(found, struct gb_vmm_mapping, range);
	pthread_mutex_unlock(&lock);
	return found;
}
