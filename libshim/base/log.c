#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/output.h"

#define BURST 5

int gb_log_level = GB_LOG_NOTICE;

void gb_log(int level, const char *fmt, ...)
{
	char line[GB_ERROR_MAX + 128];
	int saved_errno = errno;
	size_t length;
	va_list args;

	if (level > gb_log_level)
		return;

	length = (size_t)snprintf(line, sizeof(line), "greenboost: ");
	va_start(args, fmt);
	vsnprintf(line + length, sizeof(line) - length, fmt, args);
	va_end(args);
	length = strlen(line);
	line[length++] = '\n';
	gb_output(STDERR_FILENO, line, length);
	errno = saved_errno;
}

/* Each message costs a second, and those of a burst may be had on credit. */
bool gb_ratelimit_allows(struct gb_ratelimit *limit, int level)
{
	uint64_t now = gb_now(), paid = limit->paid_until;
	unsigned int missed;

	do {
		if (paid > now + (uint64_t)(BURST - 1) * GB_SECOND) {
			limit->missed++;
			return false;
		}
	} while (!atomic_compare_exchange_weak(&limit->paid_until, &paid,
					       max_size(paid, now) + GB_SECOND));
	missed = atomic_exchange(&limit->missed, 0);
	if (missed)
		gb_log(level, "messages like the next that were left out: %u", missed);
	return true;
}
