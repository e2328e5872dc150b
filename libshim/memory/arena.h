/*
 * The shim's own GPU memory: an address that never changes, because graphs keep it, and behind
 * it a prefix that can grow and shrink. Counts against the budget.
 */
#ifndef GB_ARENA_H
#define GB_ARENA_H

#include "budget/device.h"

/* All zeros is an empty arena. */
struct gb_arena {
	struct gb_device *dev;
	CUdeviceptr base;
	size_t size; /* mapped */
	size_t count;
	struct gb_backing *chunks;
	size_t ram_limit; /* if set before it first grows, it is RAM that the CPU can reach too */
};

/* Maps memory until @size bytes can be used. On failure, what was mapped stays. */
bool gb_arena_grow(struct gb_arena *arena, struct gb_device *dev, size_t size);

/* The smallest size that the arena can shrink to and keep its first @bytes. */
size_t gb_arena_covering(const struct gb_arena *arena, size_t bytes);

/* The largest size of at most @bytes that the arena can shrink to. */
size_t gb_arena_within(const struct gb_arena *arena, size_t bytes);

/* Unmaps chunks until at most @size is left. The GPU must not be using them. */
void gb_arena_shrink(struct gb_arena *arena, size_t size);

void gb_arena_release(struct gb_arena *arena);

#endif
