/* The expert cache's choice of what to evict and to guess: its kernels, compiled for the host. */
#include <math.h>
#include <string.h>

#include "accel/accel_kernels.h"
#include "common/random.h"
#include "unit/unit.h"

#define EXPERTS 600
/* Two members, neither a whole number of tiles. Some blocks of gb_speculate have two tiles. */
#define MEMBER_TILES (GB_SPECULATORS / 2 + 1)
#define MEMBER ((MEMBER_TILES - 1) * GB_TILE + 48)
#define SLOT_TILES (2 * MEMBER_TILES)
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

#define on_blocks(blocks, call)                                                   \
	do {                                                                      \
		for (gb_host_block = (struct gb_host_block){ .count = (blocks) }; \
		     gb_host_block.x < (blocks); gb_host_block.x++)               \
			call;                                                     \
		gb_host_block = (struct gb_host_block){ .count = 1 };             \
	} while (0)

/* Each group's first entry plus one stands for it as an owner. */
static void start_route(struct gb_filling group, const u32 *ids, u32 count, bool translates)
{
	struct gb_route how = { group, &cache.forecast, group.first + 1,
				cache.slot_of + group.first, .ids = ids };

	how.count = how.per_token = count;
	how.translates = translates;
	how.takes_guesses = true;
	on_blocks(3, gb_route(how));
}

static void commit(u32 first, bool counted)
{
	gb_commit((struct gb_commit){ table,
				      { &cache.counters, &cache.counters },
				      NULL,
				      2 * MEMBER,
				      first,
				      counted,
				      .tick = TICK });
}

/* Returns the misses. Each id must have come back as a slot that holds its expert. */
static u32 end_route(u32 first, const u32 *ids, u32 count, bool counted)
{
	commit(first, counted);
	for (u32 i = 0; i < count; i++) {
		assert_in_range(cache.head.ids[i], 0, cache.head.slots - 1);
		assert_int_equal(cache.entry_in[cache.head.ids[i]], first + ids[i] + 1);
		assert_true(cache.news[first + ids[i]].cached);
	}
	for (u32 spare = 0; spare < cache.head.vacancies.spares; spare++)
		assert_false(cache.entry_in[cache.head.vacancies.spare[spare].slot]);
	return cache.head.jobs;
}

static const struct gb_filling nothing_to_copy = { &cache.head, .experts = EXPERTS };

static u32 route(const u32 *ids, u32 count, bool counted)
{
	start_route(nothing_to_copy, ids, count, true);
	return end_route(0, ids, count, counted);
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

/* Which of two experts with one use each is to go, if their pages have these shifts. */
static u32 victim_with(u64 older, u64 newer)
{
	const u64 shifts[] = { older, newer };
	struct gb_commit how = { table, .experts = 2, .stride = GB_PAGE, .paging = { shifts, 0 } };

	start(2, 0);
	hits(0);
	hits(1);
	cache.head.jobs = cache.head.uses = 0;
	cache.head.clock += 3 * GB_TOKEN;
	gb_commit(how);
	gb_commit(how);
	return cache.entry_in[cache.head.vacancies.victim[0]] - 1;
}

UNIT_CASE(an_expert_that_ram_lacks_stays_longer)
{
	assert_int_equal(victim_with(GB_UNREADY, 0), 1);
	assert_int_equal(victim_with(0, GB_UNREADY), 0);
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

UNIT_CASE(a_batch_with_more_experts_than_slots_keeps_its_hits)
{
	static const u32 ids[] = { 5, 6, 6, 7, 1, 8 };

	start(4, 1);
	hits(1);
	start_route(nothing_to_copy, ids, ARRAY_SIZE(ids), false);
	commit(0, true);
	assert_true(cache.slot_of[1] && cache.slot_of[5] && cache.slot_of[6]);
	assert_false(cache.slot_of[7] || cache.slot_of[8]);
	assert_false(cache.entry_in[cache.head.vacancies.spare[0].slot]);
}

/* Expert 0 is the prompt's favourite, but the last tokens use only 1, and 2, which it brings in. */
UNIT_CASE(what_a_prompts_last_tokens_used_outlasts_the_rest)
{
	static struct gb_columns columns;
	u32 ids[4 * GB_RECENT] = { 0 };

	start(3, 0);
	hits(1);
	for (int i = 0; i < 8; i++)
		hits(0);
	for (u32 i = 0; i < GB_RECENT; i++)
		ids[3 * GB_RECENT + i] = 1 + i % 2;
	gb_count((struct gb_count){ ids, &columns, ARRAY_SIZE(ids), 1, 1 });
	gb_admit(
		(struct gb_admit){ table, &columns, GB_RECENT * GB_TOKEN, 0, EXPERTS, .quota = 3 });
	gb_commit((struct gb_commit){ table, .columns = columns.all });
	assert_true(cache.slot_of[0] && cache.slot_of[1] && cache.slot_of[2]);
	assert_false(hits(3));
	assert_false(cache.slot_of[0]);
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
	struct gb_choose choose = { &cache.forecast,
				    prospect_of(group, 0),
				    { prospect_of(group + 1, depth),
				      prospect_of(group + 2, depth) } };
	bool early = launches++ % 2;

	if (early)
		gb_choose(choose);
	start_route(filling_of(group), ids, count, true);
	if (!early)
		gb_choose(choose);
	return end_route(group * FEW, ids, count, true);
}

static void speculate_after(u32 group)
{
	struct gb_speculate how = { &cache.forecast, .owner = group * FEW + 1 };

	for (u32 later = group + 1; later < GROUPS; later++)
		how.ahead[later - group - 1] = filling_of(later);
	on_blocks(GB_SPECULATORS, gb_speculate(how));
}

/* As if each block of gb_speculate had been halted at a tile of its own. */
static void cut_short(struct gb_spare *spare, uint64_t *seed)
{
	for (u32 block = 0; block < GB_SPECULATORS; block++)
		spare->rounds[block] = (u32)gb_smaller(spare->rounds[block], random_below(seed, 4));
	for (u32 t = 0; t < SLOT_TILES; t++)
		if (!gb_has_tile(spare, t))
			memset(slots[t / MEMBER_TILES][spare->slot] + t % MEMBER_TILES * GB_TILE,
			       0xff, 48);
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
		speculate_after(group);
		for (u32 s = 0; s < cache.head.vacancies.spares; s++)
			cut_short(&cache.head.vacancies.spare[s], &seed);

		for (size_t i = 0; i < 2 * ARRAY_SIZE(ids); i++)
			assert_memory_equal(slots[i % 2][cache.head.ids[i / 2]],
					    weights[group][i % 2][ids[i / 2]], MEMBER);
	}
	assert_in_range(cache.counters.guessed_bytes, 1, cache.counters.fetched_bytes / 2);
}

static u32 guessed(u32 index)
{
	return cache.head.vacancies.spare[cache.forecast.guess[index].spare].entry - 1;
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

/* The rows have an odd number of vectors. */
UNIT_CASE(a_score_is_the_best_of_the_tokens_with_the_routers_bias)
{
	static const _Alignas(16) float rows[2][12] = { { 1, [5] = 2, [11] = 3 },
							{ -1, [5] = -1 } };
	static const _Alignas(16) float input[2][12] = { { 1, [5] = 1, [11] = -1 },
							 { 2, [5] = 1, [11] = 1 } };
	static const float biases[] = { 0.5F, 0.25F };
	struct gb_score score = { &cache.forecast,
				  input[0],
				  3,
				  2,
				  { { rows[0], biases, 1, false }, { rows[0], biases, 2, true } } };

	on_blocks(3, gb_score(score));
	assert_float_equal(cache.forecast.scores[0][0], 7.5, 0);
	assert_float_equal(cache.forecast.scores[1][0], 1 / (1 + exp(-7)) + 0.5, 0.001);
	assert_float_equal(cache.forecast.scores[1][1], 1 / (1 + exp(2)) + 0.25, 0.001);
}

/* Token t favours expert t % 5, and then expert 4, but the bias puts expert 2 between them. */
UNIT_CASE(a_large_batch_foresees_each_tokens_choice)
{
	static const float biases[] = { 0, 0, 0.75F, 0, 0 };
	_Alignas(16) float rows[5][8] = { 0 }, input[GB_FORESEEN + 3][8] = { 0 };
	struct gb_foresee how = { cache.forecast.columns, input[0], 2,
				  ARRAY_SIZE(input),	  2,	    { rows[0], biases, 5, false } };
	struct gb_news news[5];
	static const struct gb_columns none;

	start(2, 0);
	for (size_t e = 0; e < 5; e++)
		rows[e][e] = 1;
	for (size_t t = 0; t < ARRAY_SIZE(input); t++) {
		input[t][4] = 0.5F;
		input[t][t % 5] = 1;
	}
	on_blocks(2, gb_foresee(how));
	gb_admit((struct gb_admit){ table, &none, 0, 0, EXPERTS, 1, 5, cache.forecast.columns,
				    news });
	for (size_t e = 0; e < 5; e++) {
		assert_int_equal(news[e].columns, ((u8[]){ 3, 2, 11, 2, 4 })[e]);
		assert_int_equal(cache.forecast.columns[e], 0);
	}
}

static void assert_no_guess_has_come(void)
{
	assert_int_equal(cache.forecast.count, 2);
	for (u32 s = 0; s < cache.head.vacancies.spares; s++)
		for (u32 t = 0; t < SLOT_TILES; t++)
			assert_false(gb_has_tile(&cache.head.vacancies.spare[s], t));
}

UNIT_CASE(a_halt_or_the_next_layer_stops_the_fetch_of_guesses)
{
	u32 one = 1;

	start(8, 4);
	route_group(0, &one, 1, 1);
	gb_halt((struct gb_speculate){ .forecast = &cache.forecast });
	speculate_after(0);
	assert_no_guess_has_come();

	route_group(0, &one, 1, 1);
	start_route(filling_of(1), &one, 1, true);
	speculate_after(0);
	assert_no_guess_has_come();
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever),
	cmocka_unit_test(an_expert_that_ram_lacks_stays_longer),
	cmocka_unit_test(uses_fade_with_the_tokens_between_them),
	cmocka_unit_test(of_two_from_the_last_token_the_less_used_goes),
	cmocka_unit_test(a_layer_counts_once_however_many_launches_it_takes),
	cmocka_unit_test(a_launch_never_evicts_what_it_needs),
	cmocka_unit_test(there_is_a_victim_for_every_miss),
	cmocka_unit_test(a_batch_with_more_experts_than_slots_keeps_its_hits),
	cmocka_unit_test(what_a_prompts_last_tokens_used_outlasts_the_rest),
	cmocka_unit_test(a_guess_that_is_halted_anywhere_is_completed),
	cmocka_unit_test(the_best_experts_that_are_missing_are_guessed_and_evict_nothing),
	cmocka_unit_test(what_was_fetched_two_layers_ahead_is_kept_until_its_layer),
	cmocka_unit_test(a_score_is_the_best_of_the_tokens_with_the_routers_bias),
	cmocka_unit_test(a_large_batch_foresees_each_tokens_choice),
	cmocka_unit_test(a_halt_or_the_next_layer_stops_the_fetch_of_guesses),
};

UNIT_MAIN(cases)
