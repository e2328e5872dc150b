#include "core/arena.h"

#include <stdlib.h>

/* No arena outgrows the card, so that much address space is reserved for each. */
static size_t capacity(const struct gb_device *dev)
{
	return round_up(dev->total, dev->granule);
}

static bool add_chunk(struct gb_arena *arena, size_t size)
{
	struct gb_backing *chunks = realloc(arena->chunks, (arena->count + 1) * sizeof(*chunks));

	if (!chunks)
		return false;
	arena->chunks = chunks;
	if (gb_back(arena->dev, &chunks[arena->count], &gb_tier_vram, arena->base + arena->size,
		    size))
		return false;
	arena->count++;
	arena->size += size;
	return true;
}

bool gb_arena_grow(struct gb_arena *arena, struct gb_device *dev, size_t size)
{
	size = round_up(size, dev->granule);
	if (size <= arena->size)
		return true;
	if (size > capacity(dev))
		return false;
	if (!arena->dev) {
		if (gb_cu.cuMemAddressReserve(&arena->base, capacity(dev), dev->granule, 0, 0))
			return false;
		arena->dev = dev;
	}
	while (arena->size < size)
		if (!add_chunk(arena, min_size(size - arena->size, dev->extent)))
			return false;
	return true;
}

size_t gb_arena_covering(const struct gb_arena *arena, size_t bytes)
{
	size_t size = 0;

	for (size_t i = 0; i < arena->count && size < bytes; i++)
		size += arena->chunks[i].size;
	return size;
}

size_t gb_arena_within(const struct gb_arena *arena, size_t bytes)
{
	size_t size = 0;

	for (size_t i = 0; i < arena->count && size + arena->chunks[i].size <= bytes; i++)
		size += arena->chunks[i].size;
	return size;
}

void gb_arena_shrink(struct gb_arena *arena, size_t size)
{
	while (arena->size > size) {
		struct gb_backing *last = &arena->chunks[--arena->count];

		arena->size -= last->size;
		gb_unback(arena->dev, last, arena->base + arena->size);
	}
}

void gb_arena_release(struct gb_arena *arena)
{
	gb_arena_shrink(arena, 0);
	if (arena->dev)
		gb_cu.cuMemAddressFree(arena->base, capacity(arena->dev));
	free(arena->chunks);
	*arena = (struct gb_arena){ 0 };
}
