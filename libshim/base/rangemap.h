/* A set of address ranges that do not overlap. The caller owns the ranges and the locking. */
#ifndef GB_RANGEMAP_H
#define GB_RANGEMAP_H

#include "base/util.h"

struct gb_range {
	uint64_t start;
	size_t size; /* never 0 */
};

struct gb_rangemap {
	void *root;
};

static inline bool gb_range_has(struct gb_range range, uint64_t addr)
{
	return addr - range.start < range.size;
}

static inline bool gb_ranges_overlap(struct gb_range a, struct gb_range b)
{
	/* Differences, not ends: a size may be SIZE_MAX. */
	return a.start <= b.start ? b.start - a.start < a.size : a.start - b.start < b.size;
}

/* False if memory ran out, or if @range overlaps a member. */
bool gb_rangemap_add(struct gb_rangemap *map, struct gb_range *range);
void gb_rangemap_remove(struct gb_rangemap *map, struct gb_range *range);

/* Some member that overlaps the given bytes, or NULL. */
struct gb_range *gb_rangemap_find(const struct gb_rangemap *map, uint64_t start, size_t size);

/* The lowest member that overlaps [@start, @end), or NULL. */
struct gb_range *gb_rangemap_first(const struct gb_rangemap *map, uint64_t start, uint64_t end);

/* The same with no end. */
struct gb_range *gb_rangemap_next(const struct gb_rangemap *map, uint64_t start);

#endif
