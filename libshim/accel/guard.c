/* Keeps a launch that runs in place from faulting on weights that are on disk. */
#include <stdio.h>

#include "accel/accel.h"
#include "balance/recall.h"
#include "budget/accounts.h"

/* Not the fast path's own: that may not have started, or may serve another context. */
static struct gb_signatures signatures;
static struct gb_lock lock = GB_LOCK_INIT(GB_RANK_ACCEL);

static struct gb_range named_by(const struct gb_call *call)
{
	gb_for_each_word(word, call) {
		struct gb_range range = gb_disk_named(word.value, word.alone);

		if (range.size)
			return range;
	}
	return (struct gb_range){ 0 };
}

bool gb_accel_reads_disk(const struct gb_launch *launch, struct gb_disk_read *read)
{
	struct gb_call call;

	if (!gb_accounts.disk.now || !launch->func)
		return false;
	gb_lock(&lock);
	read->range = gb_call_read(&call, &signatures, launch) ? named_by(&call) : gb_disk_first();
	if (read->range.size)
		snprintf(read->kernel, sizeof(read->kernel), "%s",
			 call.signature ? call.signature->name : "that the driver cannot describe");
	gb_unlock(&lock);
	return read->range.size;
}
