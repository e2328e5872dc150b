/* Time for limits and for retries. It does not jump when the date is set. */
#ifndef GB_CLOCK_H
#define GB_CLOCK_H

#include <time.h>

#include "base/util.h"

#define GB_SECOND 1000

/* In milliseconds. */
static inline uint64_t gb_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * GB_SECOND + (uint64_t)now.tv_nsec / 1000000;
}

/* For the timed waits of POSIX threads, which go by the date. */
static inline struct timespec gb_from_now(uint64_t milliseconds)
{
	struct timespec when;

	clock_gettime(CLOCK_REALTIME, &when);
	milliseconds += (uint64_t)when.tv_nsec / 1000000;
	when.tv_sec += (time_t)(milliseconds / GB_SECOND);
	when.tv_nsec = when.tv_nsec % 1000000 + (long)(milliseconds % GB_SECOND) * 1000000;
	return when;
}

#endif
