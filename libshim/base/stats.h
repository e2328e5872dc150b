/* What the shim did, for --stats. docs/options.md describes the fields. */
#ifndef GB_STATS_H
#define GB_STATS_H

#include <stdatomic.h>

#include "base/counters.h"
#include "base/util.h"

struct gb_gauge {
	atomic_size_t now, peak;
};

struct gb_stats {
	struct gb_gauge vram, ram, peer, disk, cache, disk_cache;
	atomic_size_t disk_read, disk_written;
	atomic_size_t moved_bytes, refused;
	atomic_size_t staged, prefetched, cached, gathered, in_place;
	atomic_size_t probation_passed, probation_failed;
	const char *_Atomic backend;
	/* Why --report auto has told the real size, in one line that is never freed; or NULL. */
	const char *_Atomic aside;
	/* Host pages that the GPU writes. Never unmapped, so that they can be read at exit. */
	struct gb_gpu_counters *_Atomic gpu[GB_MAX_DEVICES];
};

extern struct gb_stats gb_stats;

/* Whether any device holds memory outside its VRAM. */
static inline bool gb_has_spilled(void)
{
	return gb_stats.ram.now || gb_stats.peer.now || gb_stats.disk.now;
}

void gb_gauge_add(struct gb_gauge *gauge, size_t bytes);
void gb_gauge_sub(struct gb_gauge *gauge, size_t bytes);

/* The sum over all devices. */
struct gb_gpu_counters gb_stats_gpu(void);

/* The summary, for the caller to free; NULL if there is no memory for it. */
char *gb_stats_json(void);

#endif
