/*
 * A few threads that share a caller's work on memory, which one core does several times slower
 * than the RAM allows. They start when they are needed, and end soon after the last work.
 */
#ifndef GB_CREW_H
#define GB_CREW_H

#include "base/util.h"

#define GB_CREW_NAME "greenboost-load"

/*
 * Has @work done once for each piece of @size bytes, in any order, and returns when all are done.
 * The caller works too, and waits only for pieces that another thread has begun. It does them all
 * if no thread can be had, or if the crew is working for another. @work takes no lock, and calls
 * no driver.
 */
void gb_crew_share(void (*work)(void *data, size_t offset, size_t size), void *data, size_t size,
		   size_t piece);

#endif
