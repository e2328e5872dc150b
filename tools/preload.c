#include "preload.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "system.h"

static bool extend(const char *variable, const char *item)
{
	const char *old = getenv(variable);
	char *value;
	bool ok;

	if (!old)
		old = "";
	/* At the end, because a sanitizer's runtime insists on being the first. */
	ok = asprintf(&value, "%s%s%s", old, *old ? ":" : "", item) >= 0;
	if (ok) {
		ok = !setenv(variable, value, 1);
		free(value);
	}
	if (!ok)
		gb_fail(0, "cannot set %s: %s", variable, strerror(errno));
	return ok;
}

bool gb_preload_shim(void)
{
	char path[PATH_MAX], *name;

	if (!gb_find_library(GB_SHIM, "", path))
		return false;
	if (!strpbrk(path, " :"))
		return extend("LD_PRELOAD", path);

	/* LD_PRELOAD splits at spaces and has no escapes, but the search path can hold a space. */
	if (strpbrk(path, ":;")) {
		gb_fail(0, "the loader cannot take a path with a colon or semicolon; move %s",
			path);
		return false;
	}
	name = strrchr(path, '/');
	*name++ = '\0';
	return extend("LD_LIBRARY_PATH", path) && extend("LD_PRELOAD", name);
}
