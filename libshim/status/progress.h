/* How much of the weights that an engine has allocated has arrived, for greenboost status. */
#ifndef GB_PROGRESS_H
#define GB_PROGRESS_H

#include <stdatomic.h>

#include "base/util.h"

struct gb_progress; /* see host/record.h */

/* One allocation's part of a load. All zeros is one that is not counted. */
struct gb_load_part {
	struct gb_load_part *next;
	size_t total;
	atomic_size_t done;
	_Atomic uint64_t stirred; /* when it last changed, by gb_now() */
};

/* These four need gb_core_lock. */
struct gb_progress gb_progress_now(void);
void gb_progress_expect(struct gb_load_part *tally, size_t bytes);
void gb_progress_forget(struct gb_load_part *tally);
/* For work that locks the watcher out: true about as often as that would have published. */
bool gb_progress_is_due(void);

/* The rest take no lock. False if no upload need be counted. */
bool gb_progress_is_wanted(void);
void gb_progress_advance(struct gb_load_part *tally, size_t bytes);

/* The program has launched a kernel. Once for each of the watcher's looks is enough. */
void gb_progress_launched(void);

#endif
