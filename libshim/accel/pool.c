#include "accel/pool.h"

#include "base/stats.h"
#include "core/layout.h"

/* A small cache gives a guess no more than one slot in this many. */
#define SLOTS_A_SPARE 16

#define for_each_member(m, pool) for (unsigned int m = 0; (m) < (pool)->count; (m)++)

/* A kernel may read some rows past the last slot, and discard them. */
static size_t bytes_for(const struct gb_pool *pool, unsigned int member, size_t slots)
{
	return slots ? slots * pool->strides[member] + GB_OVERRUN : 0;
}

size_t gb_pool_slot_bytes(const struct gb_pool *pool)
{
	size_t bytes = 0;

	for_each_member(m, pool)
		bytes += pool->strides[m];
	return bytes;
}

u32 gb_pool_slot_tiles(const struct gb_pool *pool)
{
	u32 tiles = 0;

	for_each_member(m, pool)
		tiles += gb_tiles(pool->strides[m]);
	return tiles;
}

size_t gb_pool_cost(const struct gb_pool *pool, size_t slots, size_t granule)
{
	size_t bytes = 0;

	for_each_member(m, pool)
		bytes += round_up(bytes_for(pool, m, slots), granule);
	return bytes;
}

size_t gb_pool_size(const struct gb_pool *pool)
{
	size_t bytes = 0;

	for_each_member(m, pool)
		bytes += pool->arenas[m].size;
	return bytes;
}

static size_t held_of(const struct gb_pool *pool, unsigned int member)
{
	return gb_arena_covering(&pool->arenas[member], bytes_for(pool, member, pool->promised));
}

size_t gb_pool_held(const struct gb_pool *pool)
{
	size_t bytes = 0;

	for_each_member(m, pool)
		bytes += held_of(pool, m);
	return bytes;
}

size_t gb_pool_table_bytes(const struct gb_pool *pool)
{
	return round_up(sizeof(struct gb_table_head), sizeof(u64)) +
	       pool->entries * (2 * sizeof(u64) + (2 + GB_SCALES) * sizeof(u32));
}

void gb_pool_set_table(struct gb_pool *pool, struct gb_helpers *helpers, CUdeviceptr addr)
{
	size_t news = gb_helpers_take_news(helpers, pool->entries);
	struct gb_table *table = &pool->table;

	pool->news = &helpers->mirror->news[news];
	table->news = &helpers->mirror_on_gpu->news[news];
	table->head = (struct gb_table_head *)addr;
	table->stamp = (u64 *)(addr + round_up(sizeof(*table->head), sizeof(u64)));
	table->history = table->stamp + pool->entries;
	table->entry_in = (u32 *)(table->history + pool->entries);
	table->slot_of = table->entry_in + pool->entries;
	for (size_t s = 0; s < GB_SCALES; s++)
		table->scales[s] = table->slot_of + (s + 1) * pool->entries;
}

static bool tell_gpu(struct gb_pool *pool, const struct gb_helpers *helpers, size_t slots)
{
	size_t spares = min_size(sub_floor(slots, pool->floor) / SLOTS_A_SPARE, GB_MAX_GUESSES);
	struct gb_edit edit = { pool->table, 0, (u32)slots, pool->guessed ? (u32)spares : 0 };

	if (slots == pool->slots && edit.spares == pool->spares)
		return true;
	if (gb_helper_launch(helpers, GB_RESIZE, helpers->side, &edit))
		return false;
	pool->slots = slots;
	pool->spares = edit.spares;
	return !gb_cu.cuStreamSynchronize(helpers->side);
}

static size_t slots_in(const struct gb_pool *pool, unsigned int member, size_t bytes)
{
	return sub_floor(bytes, GB_OVERRUN) / pool->strides[member];
}

void gb_pool_shrink(struct gb_pool *pool, const struct gb_helpers *helpers, size_t slots,
		    size_t granule)
{
	size_t keep[GB_MAX_MEMBERS] = { 0 }, before = gb_pool_size(pool);
	size_t left = min_size(pool->slots, max_size(slots, pool->promised));

	/* Whole chunks go, so fewer slots may be left than were asked for. */
	for_each_member(m, pool) {
		size_t most = round_up(bytes_for(pool, m, slots), granule);

		keep[m] = max_size(gb_arena_within(&pool->arenas[m], most), held_of(pool, m));
		left = min_size(left, slots_in(pool, m, keep[m]));
	}
	if (!tell_gpu(pool, helpers, left))
		return;
	for_each_member(m, pool)
		gb_arena_shrink(&pool->arenas[m], keep[m]);
	gb_gauge_sub(&gb_stats.cache, before - gb_pool_size(pool));
}

void gb_pool_grow(struct gb_pool *pool, const struct gb_helpers *helpers, struct gb_device *dev,
		  size_t slots)
{
	size_t usable = slots, before = gb_pool_size(pool);

	if (slots <= pool->slots)
		return;
	for_each_member(m, pool) {
		gb_arena_grow(&pool->arenas[m], dev, bytes_for(pool, m, slots));
		usable = min_size(usable, slots_in(pool, m, pool->arenas[m].size));
	}
	gb_gauge_add(&gb_stats.cache, gb_pool_size(pool) - before);
	tell_gpu(pool, helpers, usable);
}

void gb_pool_release(struct gb_pool *pool)
{
	gb_gauge_sub(&gb_stats.cache, gb_pool_size(pool));
	for_each_member(m, pool)
		gb_arena_release(&pool->arenas[m]);
	pool->slots = pool->spares = 0;
}
