/* When to try again what has failed, where trying costs too much to do it every time. */
#ifndef GB_RETRY_H
#define GB_RETRY_H

#include "base/clock.h"

/* Starts as zeros. The caller does the locking. */
struct gb_retry {
	uint64_t due; /* by gb_now() */
	unsigned int failures;
};

static inline bool gb_retry_is_due(const struct gb_retry *retry)
{
	return gb_now() >= retry->due;
}

/* The next try comes at once, and later ones after 1, 2, 4 and up to 1,024 s. */
static inline void gb_retry_failed(struct gb_retry *retry)
{
	if (retry->failures)
		retry->due = gb_now() + ((uint64_t)GB_SECOND << min_size(retry->failures - 1, 10));
	retry->failures++;
}

#endif
