#include "base/rangemap.h"

#include <search.h>

static int compare(const void *left, const void *right)
{
	const struct gb_range *a = left, *b = right;

	if (gb_ranges_overlap(*a, *b))
		return 0;
	return a->start < b->start ? -1 : 1;
}

bool gb_rangemap_add(struct gb_rangemap *map, struct gb_range *range)
{
	struct gb_range **node = tsearch(range, &map->root, compare);

	return node && *node == range;
}

void gb_rangemap_remove(struct gb_rangemap *map, struct gb_range *range)
{
	tdelete(range, &map->root, compare);
}

struct gb_range *gb_rangemap_find(const struct gb_rangemap *map, uint64_t start, size_t size)
{
	struct gb_range key = { start, size };
	struct gb_range **node = size ? tfind(&key, &map->root, compare) : NULL;

	return node ? *node : NULL;
}

struct gb_range *gb_rangemap_first(const struct gb_rangemap *map, uint64_t start, uint64_t end)
{
	struct gb_range *best = NULL, *found;

	for (; (found = gb_rangemap_find(map, start, sub_floor(end, start))); end = found->start)
		best = found;
	return best;
}

struct gb_range *gb_rangemap_next(const struct gb_rangemap *map, uint64_t start)
{
	return gb_rangemap_first(map, start, UINT64_MAX);
}
