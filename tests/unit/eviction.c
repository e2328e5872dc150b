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
/* Each launch is one of so many layers. */
#define LAYERS 4
#define TICK (GB_TOKEN / LAYERS)

struct gb_host_block gb_host_block = { .count = 1 };

static struct {
	struct gb_table_head head;
	struct gb_history history[EXPERTS], claim[EXPERTS];
	u32 entry_in[EXPERTS], slot_of[EXPERTS];
	struct gb_news news[EXPERTS];
	struct gb_gpu_counters counters;
	struct gb_forecast forecast;
} cache;

static const struct gb_table table = { &cache.head,    cache.history, cache.claim,
				       cache.entry_in, cache.slot_of, .news = cache.news };

static void start(u32 slots, u32 spares)
{
	memset(&cache, 0, sizeof(cache));
	gb_resize((struct gb_edit){ table, 0, slots, spares });
}

/* Returns the misses. Each id must come back as a slot that holds its expert. */
static u32 route_as(struct gb_route how, const u32 *ids, u32 count)
{
	how.table = table;
	how.counting = (struct gb_counting){ &cache.counters, &cache.counters };
	how.ids = ids;
	how.slot_bytes = 2 * MEMBER;
	how.slot_tiles = SLOT_TILES;
	how.count = how.per_token = count;
	how.tick = TICK;
	how.takes_guesses = true;
	gb_route(how);
	cache.head.unfetched = 0;
	for (u32 i = 0; i < count; i++) {
		assert_in_range(cache.head.ids[i], 0, cache.head.slots - 1);
		assert_int_equal(cache.entry_in[cache.head.ids[i]], how.first + ids[i] + 1);
		assert_true(cache.news[how.first + ids[i]].cached);
	}
	for (u32 spare = 0; spare < cache.head.spares; spare++)
		assert_false(cache.entry_in[cache.head.spare[spare].slot]);
	return cache.head.jobs;
}

static u32 route(const u32 *ids, u32 count, bool counted)
{
	return route_as((struct gb_route){ .counted = counted, .experts = EXPERTS }, ids, count);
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
	/* Its uses count as 7.8, and the stranger before the last has been idle for one token. */
	assert_in_range(strangers, 7 * LAYERS, 8 * LAYERS + 1);
}

UNIT_CASE(uses_fade_with_the_tokens_between_them)
{
	start(2, 0);
	hits(0);
	for (int launch = 1; launch < 32 * LAYERS; launch++)
		hits(1);
	hits(0);
	assert_float_equal(cache.history[0].uses, 1.5, 0.001);
}

/* Neither is nearer to its next use for having been in a later layer of the same token. */
UNIT_CASE(of_two_from_the_last_token_the_less_used_goes)
{
	start(3, 0);
	for (int launch = 0; launch < 2 * LAYERS; launch++)
		hits(launch % LAYERS ? (launch == 2 * LAYERS - 1 ? 2 : 1) : 0);
	hits(3);
	assert_true(cache.slot_of[0]);
	assert_false(cache.slot_of[2]);
}

UNIT_CASE(a_layer_counts_once_however_many_launches_it_takes)
{
	u32 ids[] = { 1, 2, 2 };

	start(2, 0);
	assert_int_equal(route(ids + 1, 1, false), 1);
	assert_int_equal(route(ids, 3, true), 1);
	assert_int_equal(route(ids + 1, 1, false), 0);
	assert_memory_equal(&cache.history[1], &cache.history[2], sizeof(cache.history[1]));
	assert_int_equal(cache.head.clock, TICK);
}

/* Also as the clock wraps around. */
UNIT_CASE(a_launch_never_evicts_what_it_needs)
{
	uint64_t seed = 2;
	u32 ids[8];

	start(ARRAY_SIZE(ids), 0);
	for (int launch = 0; launch < 2000; launch++) {
		if (launch == 1000)
			cache.head.clock = -100 * TICK;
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
		start(slots, GB_MAX_SPARES);
		for (int launch = 0; launch < 20; launch++) {
			u32 first = (u32)random_below(&seed, EXPERTS - GB_MAX_IDS);

			for (u32 i = 0; i < GB_MAX_IDS; i++)
				ids[i] = first + i;
			route(ids, GB_MAX_IDS, true);
		}
	}
}

#define FEW 14
#define GROUPS 3
#define SLOTS 14

static u8 weights[GROUPS][2][FEW][MEMBER], slots[2][SLOTS][MEMBER];

static struct gb_filling filling_of(u32 group)
{
	struct gb_filling filling = { &cache.head, group * FEW, FEW, .slot_tiles = SLOT_TILES };

	for (int m = 0; m < 2; m++)
		filling.members[m] = (struct gb_copy){ slots[m][0], weights[group][m][0], MEMBER };
	return filling;
}

static struct gb_prospect prospect_of(u32 group, u32 depth)
{
	struct gb_prospect prospect = { &cache.head, cache.slot_of + group * FEW, group * FEW, FEW,
					depth };

	return group < GROUPS ? prospect : (struct gb_prospect){ 0 };
}

/* Also chooses guesses for the groups after it. On a GPU, either kernel can be the first. */
static u32 route_group(u32 group, const u32 *ids, u32 count, u32 depth)
{
	static u32 launches;
	struct gb_route how = { .counted = true, .first = group * FEW, .experts = FEW };
	struct gb_choose choose = { &cache.forecast,
				    prospect_of(group, 0),
				    { prospect_of(group + 1, depth),
				      prospect_of(group + 2, depth) } };
	bool early = launches++ % 2;
	u32 misses;

	if (early)
		gb_choose(choose);
	misses = route_as(how, ids, count);
	if (!early)
		gb_choose(choose);
	return misses;
}

static void on_three_blocks(void (*run)(const void *arg), const void *arg)
{
	for (gb_host_block = (struct gb_host_block){ .count = 3 }; gb_host_block.x < 3;
	     gb_host_block.x++)
		run(arg);
	gb_host_block = (struct gb_host_block){ .count = 1 };
}

static void run_fetch(const void *arg)
{
	gb_fetch(*(const struct gb_fetch *)arg);
}

static void run_speculate(const void *arg)
{
	gb_speculate(*(const struct gb_speculate *)arg);
}

static void speculate_after(u32 group)
{
	struct gb_speculate how = { .forecast = &cache.forecast };

	for (u32 later = group + 1; later < GROUPS; later++)
		how.ahead[later - group - 1] = filling_of(later);
	on_three_blocks(run_speculate, &how);
}

/* As if gb_speculate had been halted when the spare had so many @tiles. */
static void cut_short(struct gb_spare *spare, u32 tiles)
{
	spare->tiles = (u32)gb_smaller(spare->tiles, tiles);
	for (u32 t = tiles; t < SLOT_TILES; t++)
		memset(slots[t / 2][spare->slot] + t % 2 * GB_TILE, 0xff, 48);
}

UNIT_CASE(a_guess_that_is_halted_anywhere_is_completed)
{
	uint64_t seed = 4;
	u32 ids[4];

	for (size_t i = 0; i < sizeof(weights); i++)
		((u8 *)weights)[i] = (u8)random_next(&seed);
	start(SLOTS, 6);
	for (u32 launch = 0; launch < 600; launch++) {
		u32 group = launch % GROUPS;

		for (int e = 0; e < GB_AHEAD * FEW; e++)
			cache.forecast.scores[e / FEW][e % FEW] =
				e % 5 ? (float)random_below(&seed, 9) - 4 : NAN;
		for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
			ids[i] = (u32)random_below(&seed, FEW);
		route_group(group, ids, ARRAY_SIZE(ids), 6);
		on_three_blocks(run_fetch, &(struct gb_fetch){ .group = filling_of(group) });
		speculate_after(group);
		for (u32 s = 0; s < cache.head.spares; s++)
			cut_short(&cache.head.spare[s], (u32)random_below(&seed, 2 * SLOT_TILES));

		for (size_t i = 0; i < 2 * ARRAY_SIZE(ids); i++)
			assert_memory_equal(slots[i % 2][cache.head.ids[i / 2]],
					    weights[group][i % 2][ids[i / 2]], MEMBER);
	}
	assert_in_range(cache.counters.guessed_bytes, 1, cache.counters.fetched_bytes / 2);
}

static u32 guessed(u32 index)
{
	return cache.head.spare[cache.forecast.guess[index].spare].entry - 1;
}

static void score(u32 ahead, const float scores[6])
{
	for (int e = 0; e < FEW; e++)
		cache.forecast.scores[ahead][e] = e < 6 ? scores[e] : -9;
}

UNIT_CASE(the_best_experts_that_are_missing_are_guessed_and_evict_nothing)
{
	static const u32 expected[] = { FEW + 4, 2 * FEW + 3, FEW + 2, 2 * FEW, 2 * FEW + 5 };
	u32 one = 1;

	start(8, 6);
	route_group(1, &one, 1, 0);
	score(0, (float[]){ -1, 5, 3, -2, 4, 2 });
	score(1, (float[]){ 2, -1, -2, 3, 0, 1 });
	route_group(0, &one, 1, 3);
	assert_int_equal(cache.forecast.count, ARRAY_SIZE(expected));
	for (u32 i = 0; i < ARRAY_SIZE(expected); i++)
		assert_int_equal(guessed(i), expected[i]);
	assert_int_equal(route_group(1, &one, 1, 0), 0);
}

UNIT_CASE(what_was_fetched_two_layers_ahead_is_kept_until_its_layer)
{
	u32 one = 1, three = 3;

	start(8, 4);
	score(0, (float[]){ 9, 0, 0, 0, 0, 0 });
	score(1, (float[]){ 0, 0, 0, 9, 0, 0 });
	route_group(0, &one, 1, 1);
	speculate_after(0);
	score(0, (float[]){ 0, 0, 9, 8, 0, 0 });
	route_group(1, &one, 1, 2);
	assert_int_equal(cache.counters.guessed_bytes, 0);
	assert_int_equal(route_group(2, &three, 1, 0), 1);
	assert_int_equal(cache.counters.guessed_bytes, 2 * MEMBER);
}

static void run_score(const void *arg)
{
	gb_score(*(const struct gb_score *)arg);
}

/* The rows have an odd number of vectors. */
UNIT_CASE(a_score_is_the_best_of_the_tokens_with_the_routers_bias)
{
	static const _Alignas(16) float rows[2][12] = { { 1, [5] = 2, [11] = 3 },
							{ -1, [5] = -1 } };
	static const _Alignas(16) float input[2][12] = { { 1, [5] = 1, [11] = -1 },
							 { 2, [5] = 1, [11] = 1 } };
	static const float biases[] = { 0.5F, 0.25F };

	on_three_blocks(run_score, &(struct gb_score){ &cache.forecast,
						       input[0],
						       3,
						       2,
						       { { rows[0], biases, 1, false },
							 { rows[0], biases, 2, true } } });
	assert_float_equal(cache.forecast.scores[0][0], 7.5, 0);
	assert_float_equal(cache.forecast.scores[1][0], 1 / (1 + exp(-7)) + 0.5, 0.001);
	assert_float_equal(cache.forecast.scores[1][1], 1 / (1 + exp(2)) + 0.25, 0.001);
}

UNIT_CASE(a_halt_stops_the_fetch_of_guesses)
{
	u32 one = 1;

	start(8, 4);
	route_group(0, &one, 1, 1);
	gb_score((struct gb_score){ .forecast = &cache.forecast });
	speculate_after(0);
	assert_int_equal(cache.forecast.count, 2);
	for (u32 s = 0; s < cache.head.spares; s++)
		assert_int_equal(cache.head.spare[s].tiles, 0);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever),
	cmocka_unit_test(uses_fade_with_the_tokens_between_them),
	cmocka_unit_test(of_two_from_the_last_token_the_less_used_goes),
	cmocka_unit_test(a_layer_counts_once_however_many_launches_it_takes),
	cmocka_unit_test(a_launch_never_evicts_what_it_needs),
	cmocka_unit_test(there_is_a_victim_for_every_miss),
	cmocka_unit_test(a_guess_that_is_halted_anywhere_is_completed),
	cmocka_unit_test(the_best_experts_that_are_missing_are_guessed_and_evict_nothing),
	cmocka_unit_test(what_was_fetched_two_layers_ahead_is_kept_until_its_layer),
	cmocka_unit_test(a_score_is_the_best_of_the_tokens_with_the_routers_bias),
	cmocka_unit_test(a_halt_stops_the_fetch_of_guesses),
};

UNIT_MAIN(cases)
