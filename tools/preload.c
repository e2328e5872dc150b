#include "preload.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"

#define SHIM "libgreenboost_cuda.so"

/* Beside the command, as in the build directory, or in lib/ next to its bin/. */
static bool find_shim(char path[PATH_MAX])
{
	static const char *const places[] = { "", "/../lib" };
	char dir[PATH_MAX], candidate[PATH_MAX + 32];

	if (!realpath("/proc/self/exe", dir)) {
		gb_fail(0, "cannot find this command's own directory: %s", strerror(errno));
		return false;
	}
	*strrchr(dir, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(candidate, sizeof(candidate), "%s%s/" SHIM, dir, places[i]);
		if (realpath(candidate, path) && !access(path, R_OK))
			return true;
	}
	gb_fail(0, "cannot find " SHIM " in %s or in %s/../lib", dir, dir);
	return false;
}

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

	if (!find_shim(path))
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
