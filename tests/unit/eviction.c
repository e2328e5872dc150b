/* The expert cache's choice of what to evict and to guess: its kernels, compiled for the host. */
#include <math.h>
#include <string.h>

#include "accel/accel_kernels.h"
#include "common/random.h"
#include "unit/unit.h"

#define EXPERTS 600
/* Two members, neither a whole number of tiles. */
#define MEMBER (GB_TILE + 48)
#define SLOT_TILES 4
#define LAUNCHES_A_HALF_LIFE 16
#define TICK (GB_HALF_LIFE / LAUNCHES_A_HALF_LIFE)

struct gb_host_block gb_host_block = { .count = 1 };

static struct {
	struct gb_table_head head;
	u64 history[EXPERTS], stamp[EXPERTS];
	u32 entry_in[EXPERTS], slot_of[EXPERTS];
	struct gb_news news[EXPERTS];
	struct gb_gpu_counters counters;
	struct gb_forecast forecast;
} cache;

static const struct gb_table table = { &cache.head,    cache.history, cache.stamp,
				       cache.entry_in, cache.slot_of, .news = cache.news };

static void start(u32 slots, u32 spares)
{
	memset(&cache, 0, sizeof(cache));
	gb_resize((struct gb_edit){ table, 0, slots, spares });
}

/* Returns the misses. Each id must come back as a slot that holds its expert. */
static u32 route(const u32 *ids, u32 count, bool counted)
{
	gb_route((struct gb_route){
		.table = table,
		.counting = { &cache.counters, &cache.counters },
		.forecast = &cache.forecast,
		.ids = ids,
		.slot_bytes = 2 * MEMBER,
		.slot_tiles = SLOT_TILES,
		.count = count,
		.per_token = count,
		.tick = TICK,
		.counted = counted,
		.takes_guesses = true,
		.experts = EXPERTS,
	});
	cache.head.unfetched = 0;
	for (u32 i = 0; i < count; i++) {
		assert_in_range(cache.head.ids[i], 0, cache.head.slots - 1);
		assert_int_equal(cache.entry_in[cache.head.ids[i]], ids[i] + 1);
		assert_true(cache.news[ids[i]].cached);
	}
	for (u32 spare = 0; spare < cache.head.guesses.spares; spare++)
		assert_false(cache.entry_in[cache.head.guesses.slot[spare]]);
	return cache.head.jobs;
}

static bool hits(u32 expert)
{
	return !route(&expert, 1, true);
}

UNIT_CASE(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever)
{
	u32 strangers = 0;

	start(3, 0);
	for (int i = 0; i < 8; i++)
		hits(0);
	while (cache.slot_of[0])
		assert_false(hits(++strangers));
	/* Its 8 uses count as 6.9 at first, which is 2.8 half-lives of 16 launches. */
	assert_in_range(strangers, 44, 50);
}

UNIT_CASE(a_history_is_the_logarithm_of_the_faded_uses)
{
	uint64_t seed = 1;
	double uses[64] = { 0 };

	start(8, 0);
	for (int launch = 0; launch < 2000; launch++) {
		u32 expert = (u32)random_below(&seed, 1 + random_below(&seed, 64));

		for (int e = 0; e < 64; e++)
			uses[e] *= exp2(-1.0 / LAUNCHES_A_HALF_LIFE);
		uses[expert]++;
		hits(expert);
		for (int e = 0; e < 64; e++) {
			double gap = ((double)cache.history[e] - (double)cache.history[expert]) /
				     GB_HALF_LIFE;

			assert_true(!cache.history[e] ||
				    fabs(gap - log2(uses[e] / uses[expert])) < 0.1);
		}
	}
}

UNIT_CASE(a_layer_counts_once_however_many_launches_it_takes)
{
	u32 ids[] = { 1, 2, 2 };

	start(2, 0);
	assert_int_equal(route(ids + 1, 1, false), 1);
	assert_int_equal(route(ids, 3, true), 1);
	assert_int_equal(route(ids + 1, 1, false), 0);
	assert_int_equal(cache.history[1], cache.history[2]);
	assert_int_equal(cache.head.clock, TICK);
}

/* Also once the clock has run past what a stamp can hold. */
UNIT_CASE(a_launch_never_evicts_what_it_needs)
{
	uint64_t seed = 2;
	u32 ids[8];

	start(ARRAY_SIZE(ids), 0);
	for (int launch = 0; launch < 2000; launch++) {
		if (launch == 1000)
			cache.head.clock = 1ULL << 41;
		for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
			ids[i] = (u32)random_below(&seed, 20);
		route(ids, ARRAY_SIZE(ids), random_below(&seed, 2));
	}
}

/* With more slots than threads, and as many ids as a launch can have. */
UNIT_CASE(there_is_a_victim_for_every_miss)
{
	uint64_t seed = 3;
	u32 ids[GB_MAX_IDS];

	for (u32 slots = GB_THREADS; slots < 2 * GB_THREADS; slots += 51) {
		start(slots, GB_MAX_GUESSES);
		for (int launch = 0; launch < 20; launch++) {
			u32 first = (u32)random_below(&seed, EXPERTS - GB_MAX_IDS);

			for (u32 i = 0; i < GB_MAX_IDS; i++)
				ids[i] = first + i;
			route(ids, GB_MAX_IDS, true);
		}
	}
}

#define FEW 16
#define SLOTS 9

static u8 weights[2][FEW][MEMBER], slots[2][SLOTS][MEMBER];

static void on_three_blocks(void (*kernel)(struct gb_fetch))
{
	struct gb_fetch fetch = { &cache.head, &cache.forecast, .slot_tiles = SLOT_TILES };

	for (int m = 0; m < 2; m++)
		fetch.members[m] = (struct gb_copy){ slots[m][0], weights[m][0], MEMBER };
	for (gb_host_block = (struct gb_host_block){ .count = 3 }; gb_host_block.x < 3;
	     gb_host_block.x++)
		kernel(fetch);
	gb_host_block = (struct gb_host_block){ .count = 1 };
}

/* As if gb_speculate had been halted after @tiles. */
static void cut_short(u32 tiles)
{
	cache.head.guesses.tiles = tiles;
	for (u32 t = tiles; t < cache.head.guesses.count * SLOT_TILES; t++)
		memset(slots[t / 2 % 2][cache.head.guesses.slot[t / SLOT_TILES]] + t % 2 * GB_TILE,
		       0xff, 48);
}

UNIT_CASE(a_guess_that_is_halted_anywhere_is_completed)
{
	uint64_t seed = 4;
	u32 ids[4];

	for (size_t i = 0; i < sizeof(weights); i++)
		((u8 *)weights)[i] = (u8)random_next(&seed);
	start(SLOTS, 3);
	for (int launch = 0; launch < 300; launch++) {
		for (int e = 0; e < FEW; e++)
			cache.forecast.scores[e] = e % 5 ? (float)random_below(&seed, 9) - 4 : NAN;
		gb_choose((struct gb_choose){ table, &cache.forecast, 0, FEW, 8 });
		on_three_blocks(gb_speculate);
		cut_short((u32)random_below(&seed, 4 * SLOT_TILES));

		for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
			ids[i] = (u32)random_below(&seed, FEW);
		route(ids, ARRAY_SIZE(ids), true);
		on_three_blocks(gb_fetch);
		for (size_t i = 0; i < 2 * ARRAY_SIZE(ids); i++)
			assert_memory_equal(slots[i % 2][cache.head.ids[i / 2]],
					    weights[i % 2][ids[i / 2]], MEMBER);
	}
	assert_in_range(cache.counters.guessed_bytes, 1, cache.counters.fetched_bytes / 2);
}

UNIT_CASE(the_best_experts_that_are_missing_are_guessed_and_evict_nothing)
{
	static const float scores[] = { -1, 5, 3, -2, 4, 2 };

	start(3, 2);
	hits(1);
	memcpy(cache.forecast.scores, scores, sizeof(scores));
	gb_choose((struct gb_choose){ table, &cache.forecast, 0, ARRAY_SIZE(scores), 4 });
	assert_int_equal(cache.head.guesses.count, 2);
	assert_memory_equal(cache.head.guesses.entry, ((u32[]){ 4, 2 }), 2 * sizeof(u32));
	assert_true(hits(1));
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever),
	cmocka_unit_test(a_history_is_the_logarithm_of_the_faded_uses),
	cmocka_unit_test(a_layer_counts_once_however_many_launches_it_takes),
	cmocka_unit_test(a_launch_never_evicts_what_it_needs),
	cmocka_unit_test(there_is_a_victim_for_every_miss),
	cmocka_unit_test(a_guess_that_is_halted_anywhere_is_completed),
	cmocka_unit_test(the_best_experts_that_are_missing_are_guessed_and_evict_nothing),
};

UNIT_MAIN(cases)
