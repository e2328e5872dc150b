#include "memory/arena.h"

#include <stdlib.h>
#include <unistd.h>

#include "budget/accounts.h"
#include "budget/backends.h"

/* No arena of VRAM outgrows the card, so that much address space is reserved for each. */
static size_t capacity(const struct gb_arena *arena, const struct gb_device *dev)
{
	return round_up(arena->ram_limit ? arena->ram_limit : dev->total, dev->granule);
}

static CUresult back_end(struct gb_arena *arena, struct gb_backing *chunk, size_t size)
{
	CUdeviceptr end = arena->base + arena->size;
	CUresult err;
	int fd;

	if (!arena->ram_limit)
		return gb_back(arena->dev, chunk, &gb_tier_vram, end, size);
	err = gb_ram_back_shared(arena->dev, chunk, end, size, &fd);
	if (fd >= 0)
		close(fd);
	return err;
}

static bool add_chunk(struct gb_arena *arena, size_t size)
{
	struct gb_backing *chunks = realloc(arena->chunks, (arena->count + 1) * sizeof(*chunks));

	if (!chunks)
		return false;
	arena->chunks = chunks;
	if (back_end(arena, &chunks[arena->count], size))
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
	if (size > capacity(arena, dev))
		return false;
	if (!arena->dev) {
		if (gb_cu.cuMemAddressReserve(&arena->base, capacity(arena, dev), dev->granule, 0,
					      0))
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
		gb_cu.cuMemAddressFree(arena->base, capacity(arena, arena->dev));
	free(arena->chunks);
	*arena = (struct gb_arena){ 0 };
}
