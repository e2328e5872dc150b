/* Keeps a launch that runs in place from faulting on weights that are on disk. */
#include <pthread.h>
#include <stdio.h>

#include "accel/accel.h"
#include "base/stats.h"
#include "core/recall.h"

/* Not the fast path's own: that may not have started, or may serve another context. */
static struct gb_signatures signatures;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void look_at(CUdeviceptr word, bool alone, void *data)
{
	struct gb_range *range = data;

	if (!range->size)
		*range = gb_disk_named(word, alone);
}

bool gb_accel_reads_disk(const struct gb_launch *launch, struct gb_disk_read *read)
{
	const struct gb_signature *signature;

	if (!gb_stats.disk.now)
		return false;
	read->range.size = 0;
	pthread_mutex_lock(&lock);
	signature = gb_signature_of(&signatures, launch->func);
	if (signature)
		gb_launch_words(launch, signature, look_at, &read->range);
	else if (launch->func)
		read->range = gb_disk_first();
	if (read->range.size)
		snprintf(read->kernel, sizeof(read->kernel), "%s",
			 signature ? signature->name : "that the driver cannot describe");
	pthread_mutex_unlock(&lock);
	return read->range.size;
}
