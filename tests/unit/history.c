/* What one run remembers of a model, and the next makes of it. */
#include "cost/history.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/stats.h"
#include "budget/accounts.h"
#include "engines/hit_rate.h"
#include "unit/files.h"

#define LOOKUPS_A_TOKEN (48ULL * 8)

static struct gb_premises model_in(const char *home)
{
	char path[PATH_MAX];

	assert_false(mkdir(home, 0700));
	assert_non_null(realpath(home, path));
	setenv("XDG_CACHE_HOME", path, 1);
	return (struct gb_premises){
		.needs = { .layers = 48, .experts_used = 8, .experts = 32 * GiB, .kv = GiB },
		.work.sequences = 1,
		.room = { .vram = 10 * GiB, .fast_path = true },
	};
}

/* A process that decodes so many tokens with a quarter of the experts cached, and 60% of hits. */
static void decode_and_exit(const struct gb_premises *given, unsigned int tokens)
{
	static struct gb_gpu_counters counters;
	int status;

	fflush(NULL);
	if (!fork()) {
		gb_hit_rate_watch(given,
				  &(struct gb_split){ .experts.ram = 32 * GiB, .cache = GiB });
		counters.lookups = tokens * LOOKUPS_A_TOKEN;
		counters.misses = counters.lookups * 4 / 10;
		gb_stats.gpu[0] = &counters;
		gb_accounts.cache.peak = 8 * GiB;
		exit(0);
	}
	assert_true(wait(&status) > 0 && !status);
}

UNIT_CASE(a_hit_rate_is_remembered_for_that_model)
{
	struct gb_premises given = model_in(__func__);
	struct gb_history history;

	decode_and_exit(&given, 2000);
	history = gb_history_read(&given);
	assert_true(history.knows_locality);
	assert_true(fabs(gb_hit_rate(0.25, history.locality) - 0.6) < 0.001);
	assert_true(gb_hit_rate(0.5, history.locality) > 0.7);
	given.needs.experts++;
	assert_false(gb_history_read(&given).knows_locality);
}

UNIT_CASE(a_short_or_batched_run_teaches_nothing)
{
	struct gb_premises given = model_in(__func__);

	decode_and_exit(&given, 100);
	given.work.sequences = 4;
	decode_and_exit(&given, 2000);
	assert_false(gb_history_read(&given).knows_locality);
}

/* An H100 and an H200 differ only in their VRAM, and read the dense model's prompts equally fast.
 */
UNIT_CASE(a_prompt_goes_by_the_arithmetic_of_the_card)
{
	struct gb_needs needs = { .layers = 64,
				  .micro_batch = 512,
				  .matrix_values = (size_t)31.2e9 };
	struct gb_speeds speeds = { .link = (size_t)55e9,
				    .fetch = (size_t)55e9,
				    .vram = (size_t)4814e9,
				    .cycles = 132 * (size_t)1980e6 };
	struct gb_load load = { .needs = &needs, .speeds = &speeds, .sequences = 1 };

	assert_true(fabs(gb_prompt_ours(&load, &(struct gb_split){ 0 }) / 2379 - 1) < 0.05);
}

UNIT_CASE(uniform_routing_hits_what_is_cached)
{
	assert_true(fabs(gb_hit_rate(0.3, GB_UNIFORM_ROUTING) - 0.3) < 1e-9);
	assert_true(gb_locality(0.3, 0.1) == GB_UNIFORM_ROUTING);
	assert_true(isfinite(gb_locality(0.3, 1)));
}

UNIT_CASE(speeds_hold_for_the_same_work_in_about_the_same_vram)
{
	struct gb_premises given = model_in(__func__), other;

	given.history = (struct gb_history){ .ours = { 900, 30.5 }, .engine = { 400, 20 } };
	assert_true(gb_history_note_speeds(&given));
	given.room.vram -= 512 * MiB;
	assert_true(gb_history_read(&given).ours.decode == 30.5);
	assert_true(gb_history_read(&given).engine.prompt == 400);
	for (int change = 0; change < 4; change++) {
		other = given;
		other.room.vram /= change == 0 ? 2 : 1;
		other.needs.kv *= change == 1 ? 2 : 1;
		other.work.drafted = change == 2;
		other.room.fast_path = change != 3;
		assert_true(gb_history_read(&other).ours.decode == 0);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_hit_rate_is_remembered_for_that_model),
	cmocka_unit_test(a_short_or_batched_run_teaches_nothing),
	cmocka_unit_test(a_prompt_goes_by_the_arithmetic_of_the_card),
	cmocka_unit_test(uniform_routing_hits_what_is_cached),
	cmocka_unit_test(speeds_hold_for_the_same_work_in_about_the_same_vram),
};

UNIT_MAIN(cases)
