#include "policy/heat.h"

#include <stdlib.h>

#include "common/random.h"
#include "unit/unit.h"

#define GRANULE (2 * MiB)
#define MAX_TENSORS 64
#define MAX_GRANULES 1024

static struct gb_layout *new_layout(void)
{
	struct gb_layout *layout =
		calloc(1, sizeof(*layout) + MAX_TENSORS * sizeof(layout->tensors[0]));

	assert_non_null(layout);
	return layout;
}

static size_t end_of(const struct gb_layout *layout)
{
	const struct gb_tensor *last = layout->tensors + layout->count;

	return layout->count ? last[-1].offset + last[-1].size : 0;
}

static struct gb_tensor *append(struct gb_layout *layout, enum gb_role role, size_t size)
{
	struct gb_tensor tensor = { .offset = end_of(layout), .size = size, .role = role };

	layout->tensors[layout->count] = tensor;
	return &layout->tensors[layout->count++];
}

/* Frees @layout. The result holds until the next call. */
static const uint64_t *rank(struct gb_layout *layout, size_t budget)
{
	static uint64_t ranks[MAX_GRANULES];
	size_t count = round_up(end_of(layout), GRANULE) / GRANULE;

	assert_true(count <= MAX_GRANULES);
	gb_rank_granules(layout, budget, GRANULE, ranks, count);
	free(layout);
	return ranks;
}

UNIT_CASE(small_unknowns_come_first_and_large_ones_after_weights)
{
	size_t budget = 8 * GiB;

	assert_int_equal(gb_heat_of(gb_rank_unknown(GiB, budget)), GB_HEAT_SCRATCH);
	assert_int_equal(gb_heat_of(gb_rank_unknown(GiB + 1, budget)), GB_HEAT_UNKNOWN);
	for (size_t size = 1; size < 64 * GiB; size *= 2)
		assert_true(gb_rank_unknown(size, budget) < gb_rank_unknown(2 * size, budget));
}

static void check_order(const enum gb_role *roles, size_t count)
{
	struct gb_layout *layout = new_layout();
	const uint64_t *ranks;

	for (size_t i = 0; i < count; i++)
		append(layout, roles[i], GRANULE);
	ranks = rank(layout, GiB);
	for (size_t i = 1; i < count; i++)
		assert_true(ranks[i - 1] < ranks[i]);
}

UNIT_CASE(roles_in_order_of_heat)
{
	static const enum gb_role dense[] = { GB_ROLE_SMALL, GB_ROLE_KV, GB_ROLE_UNIQUE,
					      GB_ROLE_MATRIX };
	static const enum gb_role moe[] = { GB_ROLE_SMALL, GB_ROLE_UNIQUE, GB_ROLE_KV,
					    GB_ROLE_MATRIX, GB_ROLE_EXPERTS };

	check_order(dense, ARRAY_SIZE(dense));
	check_order(moe, ARRAY_SIZE(moe));
}

UNIT_CASE(a_long_context_has_a_cold_tail)
{
	struct gb_layout *layout = new_layout();
	size_t each = 256, budget = 256 * MiB, hot = 0;
	const uint64_t *ranks;

	append(layout, GB_ROLE_KV, each * GRANULE);
	append(layout, GB_ROLE_KV, each * GRANULE);
	ranks = rank(layout, budget);
	for (size_t g = 0; g < each; g++) {
		assert_int_equal(gb_heat_of(ranks[g]), gb_heat_of(ranks[each + g]));
		assert_true(!g || ranks[g - 1] <= ranks[g]);
		hot += gb_heat_of(ranks[g]) == GB_HEAT_KV ? 2 * GRANULE : 0;
	}
	assert_in_range(hot, budget / 4, budget / 4 + 2 * GRANULE);
	assert_true(ranks[each - 1] > gb_rank(GB_HEAT_EXPERTS, UINT32_MAX));

	/* The tail is ordered by position, and what is in use by tensor. */
	assert_true(ranks[each + each / 2] < ranks[each - 1]);
	assert_true(gb_rerank_kv(ranks[each - 1], GB_HEAT_KV) < ranks[each]);
	assert_int_equal(gb_rerank_kv(gb_rerank_kv(ranks[each], GB_HEAT_KV_TAIL), GB_HEAT_KV),
			 ranks[each]);
}

/* Extents are runs of one rank, and move whole. */
UNIT_CASE(each_sequence_starts_finely_cut)
{
	size_t each = 128, sequences = 3;

	for (size_t shift = 0; shift < GRANULE; shift += GRANULE / 4) {
		struct gb_layout *layout = new_layout();
		struct gb_tensor *t = append(layout, GB_ROLE_KV, sequences * each * GRANULE);
		size_t runs = 0, run = 0;
		const uint64_t *ranks;

		t->sequence = each * GRANULE;
		t->offset = shift;
		ranks = rank(layout, 0);
		for (size_t g = 0; g < sequences * each; g++) {
			run = g && ranks[g] == ranks[g - 1] ? run + 1 : 1;
			runs += run == 1;
			assert_int_equal(ranks[g], ranks[g % each]);
			assert_in_range(run, 1, max_size(1, g % each / 4));
		}
		assert_in_range(runs, sequences, sequences * 24);
	}
}

UNIT_CASE(larger_matrices_and_later_experts_spill_first)
{
	struct gb_layout *layout = new_layout();
	const uint64_t *ranks;

	append(layout, GB_ROLE_EXPERTS, GRANULE)->group = 0;
	append(layout, GB_ROLE_EXPERTS, GRANULE)->group = 0;
	append(layout, GB_ROLE_EXPERTS, GRANULE)->group = 1;
	append(layout, GB_ROLE_MATRIX, GRANULE);
	append(layout, GB_ROLE_MATRIX, 4 * GRANULE);
	ranks = rank(layout, GiB);
	assert_true(ranks[0] == ranks[1] && ranks[1] < ranks[2]);
	assert_true(ranks[3] < ranks[4] && ranks[4] == ranks[7]);
}

/* Whatever share of them spills, each copy needs compute to hide behind. */
UNIT_CASE(equal_matrices_spill_evenly)
{
	struct gb_layout *layout = new_layout();
	const uint64_t *ranks;

	for (size_t i = 0; i < MAX_TENSORS; i++)
		append(layout, GB_ROLE_MATRIX, GRANULE);
	ranks = rank(layout, GiB);
	for (size_t cut = 0; cut < MAX_TENSORS; cut++) {
		size_t spilled[4] = { 0 };

		for (size_t i = 0; i < MAX_TENSORS; i++)
			spilled[i * 4 / MAX_TENSORS] += ranks[i] > ranks[cut];
		for (size_t quarter = 1; quarter < 4; quarter++)
			assert_in_range(spilled[quarter], sub_floor(spilled[0], 3), spilled[0] + 3);
	}
}

UNIT_CASE(a_granule_is_as_hot_as_its_hottest_tensor)
{
	static const enum gb_role roles[] = { GB_ROLE_SMALL, GB_ROLE_MATRIX, GB_ROLE_EXPERTS };
	static const enum gb_heat heats[] = { GB_HEAT_SMALL, GB_HEAT_WEIGHTS, GB_HEAT_EXPERTS };
	uint64_t random = 1;

	for (int round = 0; round < 200; round++) {
		struct gb_layout *layout = new_layout();
		enum gb_heat expected[MAX_GRANULES];
		const uint64_t *ranks;
		size_t end;

		for (size_t g = 0; g < MAX_GRANULES; g++)
			expected[g] = GB_HEAT_KV_TAIL;
		while (layout->count < MAX_TENSORS) {
			size_t kind = random_below(&random, ARRAY_SIZE(roles));
			size_t size =
				1 + random_below(&random, 16 * MiB >> random_below(&random, 8));
			struct gb_tensor *t = append(layout, roles[kind], size);

			t->offset += random_below(&random, 8) ? 0 : 3 * GRANULE;
			for (size_t g = t->offset / GRANULE; g * GRANULE < t->offset + size; g++)
				expected[g] = min_size(expected[g], heats[kind]);
		}
		end = end_of(layout);
		ranks = rank(layout, GiB);
		for (size_t g = 0; g * GRANULE < end; g++)
			assert_int_equal(gb_heat_of(ranks[g]), expected[g]);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(small_unknowns_come_first_and_large_ones_after_weights),
	cmocka_unit_test(roles_in_order_of_heat),
	cmocka_unit_test(a_long_context_has_a_cold_tail),
	cmocka_unit_test(each_sequence_starts_finely_cut),
	cmocka_unit_test(larger_matrices_and_later_experts_spill_first),
	cmocka_unit_test(equal_matrices_spill_evenly),
	cmocka_unit_test(a_granule_is_as_hot_as_its_hottest_tensor),
};

UNIT_MAIN(cases)
