/* The expert cache's choice of what to evict: its GPU kernel, compiled for the host. */
#include <math.h>
#include <string.h>

#include "accel/accel_kernels.h"
#include "common/random.h"
#include "unit/unit.h"

#define EXPERTS 64
#define LAUNCHES_A_HALF_LIFE 16
#define TICK (GB_HALF_LIFE / LAUNCHES_A_HALF_LIFE)

struct gb_host_block gb_host_block = { .count = 1 };

static struct {
	struct gb_table_head head;
	u64 history[EXPERTS], stamp[EXPERTS];
	u32 entry_in[EXPERTS], slot_of[EXPERTS];
	struct gb_gpu_counters counters;
} cache;

static void start(u32 slots)
{
	memset(&cache, 0, sizeof(cache));
	cache.head.slots = slots;
}

/* Returns the misses. Each id must come back as a slot that holds its expert. */
static u32 route(const u32 *ids, u32 count, bool counted)
{
	gb_route((struct gb_route){
		.table = { .head = &cache.head,
			   .history = cache.history,
			   .stamp = cache.stamp,
			   .entry_in = cache.entry_in,
			   .slot_of = cache.slot_of },
		.counting = { &cache.counters, &cache.counters },
		.choice = ids,
		.count = count,
		.per_token = count,
		.tick = TICK,
		.lookups = counted ? count : 0,
		.experts = EXPERTS,
	});
	cache.head.unfetched = 0;
	for (u32 i = 0; i < count; i++) {
		assert_in_range(cache.head.ids[i], 0, cache.head.slots - 1);
		assert_int_equal(cache.entry_in[cache.head.ids[i]], ids[i] + 1);
	}
	return cache.head.jobs;
}

static bool hits(u32 expert)
{
	return !route(&expert, 1, true);
}

UNIT_CASE(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever)
{
	u32 strangers = 0;

	start(3);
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
	double uses[EXPERTS] = { 0 };

	start(8);
	for (int launch = 0; launch < 2000; launch++) {
		u32 expert = (u32)random_below(&seed, 1 + random_below(&seed, EXPERTS));

		for (int e = 0; e < EXPERTS; e++)
			uses[e] *= exp2(-1.0 / LAUNCHES_A_HALF_LIFE);
		uses[expert]++;
		hits(expert);
		for (int e = 0; e < EXPERTS; e++) {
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

	start(2);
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

	start(ARRAY_SIZE(ids));
	for (int launch = 0; launch < 2000; launch++) {
		if (launch == 1000)
			cache.head.clock = 1ULL << 41;
		for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
			ids[i] = (u32)random_below(&seed, 20);
		route(ids, ARRAY_SIZE(ids), random_below(&seed, 2));
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_favourite_outlasts_a_run_of_strangers_but_not_for_ever),
	cmocka_unit_test(a_history_is_the_logarithm_of_the_faded_uses),
	cmocka_unit_test(a_layer_counts_once_however_many_launches_it_takes),
	cmocka_unit_test(a_launch_never_evicts_what_it_needs),
};

UNIT_MAIN(cases)
