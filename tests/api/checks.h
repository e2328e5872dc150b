/* What the scenarios that use greenboost.h share. */
#ifndef GB_API_CHECKS_H
#define GB_API_CHECKS_H

#include <errno.h>
#include <string.h>

#include "greenboost.h"
#include "scenarios/card.h"

/* A call that must fail with this errno, and have these words in its message. */
#define REFUSED(call, code, words)                                          \
	do {                                                                \
		CHECK_EQ(call, -(code));                                    \
		if (!strstr(greenboost_last_error(), words))                \
			FAIL("the message is %s", greenboost_last_error()); \
	} while (0)

static inline struct greenboost_stats stats_now(void)
{
	struct greenboost_stats stats;

	CHECK_EQ(greenboost_get_stats(&stats, sizeof(stats)), 0);
	return stats;
}

#endif
