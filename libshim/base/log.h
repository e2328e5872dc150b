/* Messages on stderr, one line each. */
#ifndef GB_LOG_H
#define GB_LOG_H

#include <stdatomic.h>

#include "base/options.h"

/* Set once, before any other thread can log. */
extern int gb_log_level;

/* Takes no lock, and keeps errno. A line that stderr cannot take is dropped. */
void gb_log(int level, const char *fmt, ...) GB_PRINTF(2, 3);

/* Says it the first @times that this line is reached. */
#define gb_log_limited(times, level, ...)               \
	do {                                            \
		static atomic_int said;                 \
		if (said < (times) && said++ < (times)) \
			gb_log(level, __VA_ARGS__);     \
	} while (0)

struct gb_ratelimit {
	_Atomic uint64_t paid_until; /* by gb_now() */
	atomic_uint missed;
};

/* Allows five messages at once, and then one a second. Says how many it has held back. */
bool gb_ratelimit_allows(struct gb_ratelimit *limit, int level);

/* For what can happen again: a loop cannot flood the log, and a later failure is still told. */
#define gb_log_ratelimited(level, ...)                   \
	do {                                             \
		static struct gb_ratelimit limit_;       \
		if (gb_ratelimit_allows(&limit_, level)) \
			gb_log(level, __VA_ARGS__);      \
	} while (0)

#define gb_error(...) gb_log_ratelimited(GB_LOG_ERROR, __VA_ARGS__)
#define gb_notice_once(...) gb_log_limited(1, GB_LOG_NOTICE, __VA_ARGS__)
#define gb_info(...) gb_log(GB_LOG_INFO, __VA_ARGS__)
#define gb_debug(...) gb_log(GB_LOG_DEBUG, __VA_ARGS__)

#endif
