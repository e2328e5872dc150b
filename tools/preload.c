#include "preload.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/loader.h"
#include "commands.h"
#include "system.h"

/*
 * Where in @list, which is LD_PRELOAD, the shim goes. This command has those libraries loaded too.
 * One that hooks dlsym would hide CUDA's look-ups, so the shim comes before it, unless it hooks the
 * driver and needs them itself. Others stay ahead: a sanitizer's runtime insists on being the
 * first.
 */
static size_t place_in(const char *list)
{
	const char *entry = NULL;
	Dl_info owner;

	if (!gb_lookup(RTLD_DEFAULT, "cuGetProcAddress") &&
	    dladdr(gb_lookup(RTLD_DEFAULT, "dlsym"), &owner))
		entry = strstr(list, basename(owner.dli_fname));
	if (!entry)
		return strlen(list);
	while (entry > list && !strchr(" :", entry[-1]))
		entry--;
	return (size_t)(entry - list);
}

/* Adds @item to the list in @variable, at the offset that @place gives. */
static bool extend(const char *variable, const char *item, size_t (*place)(const char *list))
{
	const char *old = getenv(variable);
	char *value;
	size_t at;
	bool ok;

	if (!old)
		old = "";
	at = place(old);
	if (old[at])
		ok = asprintf(&value, "%.*s%s:%s", (int)at, old, item, old + at) >= 0;
	else
		ok = asprintf(&value, "%s%s%s", old, *old ? ":" : "", item) >= 0;
	if (ok) {
		ok = !setenv(variable, value, 1);
		free(value);
	}
	if (!ok)
		gb_fail(0, "cannot set %s: %s", variable, strerror(errno));
	return ok;
}

bool gb_preload_shim(char path[PATH_MAX])
{
	char dir[PATH_MAX];

	if (!gb_find_library(GB_SHIM, "", path))
		return false;
	if (!strpbrk(path, " :"))
		return extend("LD_PRELOAD", path, place_in);

	/* LD_PRELOAD splits at spaces and has no escapes, but the search path can hold a space. */
	if (strpbrk(path, ":;")) {
		gb_fail(0, "the loader cannot take a path with a colon or semicolon; move %s",
			path);
		return false;
	}
	snprintf(dir, sizeof(dir), "%.*s", (int)(basename(path) - 1 - path), path);
	return extend("LD_LIBRARY_PATH", dir, strlen) &&
	       extend("LD_PRELOAD", basename(path), place_in);
}
