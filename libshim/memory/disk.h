/*
 * The disk tier: which weights go there, its budget, and the RAM that caches it. No kernel can read
 * the disk, so only weights that the fast path copies for each launch can be there.
 */
#ifndef GB_DISK_H
#define GB_DISK_H

#include "memory/region.h"

/*
 * Set by the fast path, and NULL while there is none: the size of the largest tensor in @role that
 * it could stage from @region.
 */
extern size_t (*gb_largest_staged)(const struct gb_region *region, enum gb_role role);

/* Set by a constructor of engines/: fills in the origins that the program's open files show. */
extern void (*gb_find_origins)(struct gb_layout *layout);

/*
 * Without --disk, weights stay in their file only if they would otherwise be refused. After this,
 * @size of them count as memory, and stay there so as to leave room for what comes @later.
 */
void gb_disk_count_file(size_t size, size_t later);

/* How much counts as memory, and how much more; 0 without an adapter. */
size_t gb_disk_budget(void);
size_t gb_disk_room(void);

/* Says, once, why --disk is of no use to this program, if it is not. */
void gb_disk_explain(void);

/* Sends some granules of a new region to disk, if memory cannot hold its layout. */
void gb_disk_choose(struct gb_region *head, uint64_t *ranks);

#endif
