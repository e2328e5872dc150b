/*
 * The work that the crew still has to do for one region's late extents (see late.h): to get their
 * pages, and to read the uploads that have been put off into them. It calls no driver, and touches
 * only pages that the GPU has never been given. These functions need gb_core_lock.
 */
#ifndef GB_BACKLOG_H
#define GB_BACKLOG_H

#include "host/mapped.h"
#include "memory/region.h"

/* NULL if memory ran out. */
struct gb_backlog *gb_backlog_new(struct gb_region *region);

/* Sets the crew to work on a new one. False if no thread can be had. */
bool gb_backlog_start(void);

/* Drops the work that has not begun, and waits for the rest. */
void gb_backlog_free(struct gb_backlog *backlog);

/*
 * Has the first @size bytes of @source, or zeros if that is NULL, put at @offset in the region
 * after all that was added before. They are in the late @extent. False, with nothing added, unless
 * that is sure to give the bytes that @source has now, or to be found out.
 */
bool gb_backlog_add(const struct gb_extent *extent, size_t offset, const struct gb_mapped *source,
		    size_t size);

/* Whether no work is left, for now. */
bool gb_backlog_is_idle(struct gb_backlog *backlog);

/* Whether the engine is likely to upload more into @extent. */
bool gb_backlog_expects_more(const struct gb_extent *extent);

/*
 * Does what is left for @extent, or waits for the thread that is doing it. The crew goes on with
 * the extents after it. Stops the program if a file could not be read, or has changed.
 */
void gb_backlog_finish(const struct gb_extent *extent);

#endif
