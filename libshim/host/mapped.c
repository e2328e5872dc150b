#include "host/mapped.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* "start-end perms offset device inode path". Returns whether the line is the one for @addr. */
static bool take_line(char *line, uintptr_t addr, struct gb_mapped *out)
{
	char *rest;
	uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

	if (addr < start || addr >= end)
		return false;
	if (!starts_with(rest, " r--s "))
		return true;
	out->at = strtoull(rest + strlen(" r--s "), &rest, 16) + (addr - start);
	rest += strspn(rest, " ");
	out->inode = strtoull(rest + strcspn(rest, " "), &rest, 10);
	rest += strspn(rest, " ");
	rest[strcspn(rest, "\n")] = '\0';
	if (*rest == '/' && snprintf(out->path, sizeof(out->path), "%s", rest) < PATH_MAX)
		out->size = end - addr;
	return true;
}

bool gb_mapped_find(const void *addr, struct gb_mapped *out)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t capacity = 0;
	char *line = NULL;

	if (!maps)
		return false;
	out->size = 0;
	while (getline(&line, &capacity, maps) > 0 && !take_line(line, (uintptr_t)addr, out))
		;
	free(line);
	fclose(maps);
	return out->size;
}
