#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/output.h"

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
