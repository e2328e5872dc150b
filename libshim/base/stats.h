/*
 * Counts of what the shim did, for --stats and status. docs/options.md describes the fields. No
 * decision of this run reads them: what is held where is in budget/accounts.h.
 */
#ifndef GB_STATS_H
#define GB_STATS_H

#include <stdatomic.h>

#include "base/counters.h"
#include "base/util.h"

struct gb_stats {
	atomic_size_t disk_read, disk_read_ahead, disk_written, disk_returned;
	atomic_size_t moved_bytes, refused;
	atomic_size_t uncopied_bytes;	   /* of the moved ones, which RAM held already */
	atomic_size_t written_ahead_bytes; /* to RAM, beside the program's kernels */
	atomic_size_t streamed_bytes, in_place_bytes; /* the second is an estimate */
	atomic_size_t staged, prefetched, cached, gathered, in_place;
	atomic_size_t probation_passed, probation_failed;
	const char *_Atomic backend;
	/* Why --report auto has told the real size, in one line that is never freed; or NULL. */
	const char *_Atomic aside;
	/* Host pages that the GPU writes. Never unmapped, so that they can be read at exit. */
	struct gb_gpu_counters *_Atomic gpu[GB_MAX_DEVICES];
};

extern struct gb_stats gb_stats;

/* The sum over all devices. */
struct gb_gpu_counters gb_stats_gpu(void);

#endif
