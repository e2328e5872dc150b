/*
 * A few threads for work on memory, which one core does several times slower than the RAM
 * allows. They start when they are needed, and end soon after the last work.
 */
#ifndef GB_CREW_H
#define GB_CREW_H

#include "base/util.h"

#define GB_CREW_NAME "greenboost-load"
/* A piece of this size is worth the waking of a thread. */
#define GB_CREW_PIECE (2 * MiB)

/*
 * Has @work done once for each piece of @size bytes, in any order, and returns when all are done.
 * The caller works too, and waits only for pieces that another thread has begun. It does them all
 * if no thread can be had, or if the crew is working for another. @work takes no lock, and calls
 * no driver.
 */
void gb_crew_share(void (*work)(void *data, size_t offset, size_t size), void *data, size_t size,
		   size_t piece);

/*
 * Has the crew call @work, on several threads at once, until that says that it found nothing to do.
 * Tasks that are shared come first. Returns at once, with false if no thread can be had. The
 * process has only one such function, which is assigned again whenever it has more to do.
 */
bool gb_crew_assign(bool (*work)(void));

#endif
