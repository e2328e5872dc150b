/* What goes to disk, over seeded layouts. */
#include "common/random.h"
#include "policy/heat.h"
#include "policy/overflow.h"
#include "unit.h"

#define GRANULE (2 * MiB)
#define TENSORS 120
#define LARGEST (24 * MiB)
#define MOST_GRANULES (TENSORS * LARGEST / GRANULE + 1)

struct trial {
	size_t count;
	uint64_t ranks[MOST_GRANULES];
	struct gb_overflow result;
	union {
		struct gb_layout layout;
		char room[sizeof(struct gb_layout) + TENSORS * sizeof(struct gb_tensor)];
	};
};

static void lay_out(struct trial *trial, bool moe, uint64_t *random)
{
	struct gb_layout *layout = &trial->layout;
	size_t offset = 0;

	for (layout->count = 0; layout->count < TENSORS; layout->count++) {
		struct gb_tensor *tensor = &layout->tensors[layout->count];
		size_t place = layout->count % 6;

		*tensor = (struct gb_tensor){ .offset = offset,
					      .size = 1 + random_below(random, LARGEST - 256),
					      .role = GB_ROLE_MATRIX };
		if (!place) {
			tensor->role = random_below(random, 2) ? GB_ROLE_SMALL : GB_ROLE_UNIQUE;
			tensor->size /= 64;
		} else if (moe && place >= 3) {
			tensor->role = GB_ROLE_EXPERTS;
			tensor->group = (unsigned int)(layout->count - place + 3);
		}
		offset += round_up(tensor->size + 1, 128);
	}
	trial->count = round_up(offset, GRANULE) / GRANULE;
	gb_rank_granules(layout, GiB, GRANULE, trial->ranks, trial->count);
}

static bool touches_disk(const struct trial *trial, const struct gb_tensor *tensor)
{
	size_t end = min_size(tensor->offset + tensor->size + GB_OVERRUN, trial->count * GRANULE);

	for (size_t g = tensor->offset / GRANULE; g * GRANULE < end; g++)
		if (gb_heat_of(trial->ranks[g]) == GB_HEAT_DISK)
			return true;
	return false;
}

static void check(const struct trial *trial, const struct gb_overflow_limits *limits)
{
	size_t on_disk = 0, together[TENSORS] = { 0 };

	for (size_t g = 0; g < trial->count; g++)
		on_disk += gb_heat_of(trial->ranks[g]) == GB_HEAT_DISK ? GRANULE : 0;
	assert_int_equal(on_disk, trial->result.bytes);
	assert_true(on_disk <= limits->disk);
	assert_true(!on_disk || trial->result.floor < limits->ram);

	for (size_t i = 0; i < TENSORS; i++) {
		const struct gb_tensor *tensor = &trial->layout.tensors[i];
		bool experts = tensor->role == GB_ROLE_EXPERTS;

		if (!touches_disk(trial, tensor))
			continue;
		assert_true(experts || tensor->role == GB_ROLE_MATRIX);
		assert_true(tensor->size <=
			    (experts ? limits->largest_experts : limits->largest_matrix));
		together[experts ? tensor->group : i] += tensor->size;
		assert_true(together[experts ? tensor->group : i] < trial->result.floor);
	}
}

UNIT_CASE(only_what_can_be_staged_is_within_reach_of_the_disk)
{
	size_t used = 0;

	for (uint64_t seed = 1; seed <= 300; seed++) {
		uint64_t random = seed;
		struct gb_overflow_limits limits = {
			.granule = GRANULE,
			.memory = random_below(&random, 1500 * MiB),
			.ram = random_below(&random, 500 * MiB),
			.disk = random_below(&random, 1500 * MiB),
			.largest_matrix = random_below(&random, 2 * LARGEST),
			.largest_experts = random_below(&random, 2 * LARGEST),
		};
		struct trial trial;

		lay_out(&trial, seed % 2, &random);
		trial.result = gb_overflow(&trial.layout, &limits, trial.ranks, trial.count);
		check(&trial, &limits);
		used += trial.result.bytes > 0;
	}
	assert_in_range(used, 100, 299);
}

static struct gb_overflow with_memory(struct trial *trial, bool moe, size_t shortfall)
{
	struct gb_overflow_limits limits = {
		GRANULE, 0, 200 * MiB, 8 * GiB, LARGEST, LARGEST, false
	};
	uint64_t random = 7;

	lay_out(trial, moe, &random);
	limits.memory = trial->count * GRANULE - shortfall;
	return gb_overflow(&trial->layout, &limits, trial->ranks, trial->count);
}

UNIT_CASE(matrices_go_until_half_of_the_ram_is_cache)
{
	struct trial trial;

	assert_int_equal(with_memory(&trial, false, 0).bytes, 0);
	assert_in_range(with_memory(&trial, false, 50 * MiB).bytes, 150 * MiB,
			150 * MiB + LARGEST + 2 * GRANULE);
}

UNIT_CASE(with_nowhere_to_write_only_what_is_in_a_file_goes)
{
	struct gb_overflow_limits limits = { GRANULE, 0, GiB, 8 * GiB, LARGEST, LARGEST, true };
	uint64_t random = 7;
	struct trial trial;

	lay_out(&trial, true, &random);
	for (size_t i = 0; i < TENSORS / 2; i++)
		trial.layout.tensors[i].origin.at = 1;
	assert_true(gb_overflow(&trial.layout, &limits, trial.ranks, trial.count).bytes > 0);
	for (size_t i = TENSORS / 2; i < TENSORS; i++)
		assert_false(touches_disk(&trial, &trial.layout.tensors[i]));
}

UNIT_CASE(all_experts_go_before_any_matrix)
{
	struct trial trial;

	assert_true(with_memory(&trial, true, 1).bytes > 0);
	for (size_t i = 0; i < TENSORS; i++) {
		const struct gb_tensor *tensor = &trial.layout.tensors[i];

		if (tensor->size > 3 * GRANULE)
			assert_int_equal(touches_disk(&trial, tensor),
					 tensor->role == GB_ROLE_EXPERTS);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(only_what_can_be_staged_is_within_reach_of_the_disk),
	cmocka_unit_test(matrices_go_until_half_of_the_ram_is_cache),
	cmocka_unit_test(with_nowhere_to_write_only_what_is_in_a_file_goes),
	cmocka_unit_test(all_experts_go_before_any_matrix),
};

UNIT_MAIN(cases)
