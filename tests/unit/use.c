/* Placement by use, and the verdict on the link. tests/torch has whole jobs. */
#include "policy/use.h"

#include "policy/link.h"
#include "unit.h"

#define WINDOW (512 * MiB)
#define SIZE (8 * MiB)

struct memory {
	struct gb_tensor_use tensor;
	struct gb_extent_use extent;
};

static struct gb_use_clock card;

static struct memory allocated(void)
{
	struct memory memory;

	card.window = WINDOW;
	card.total = 4 * WINDOW;
	gb_use_begin(&card, &memory.extent, SIZE);
	memory.tensor = (struct gb_tensor_use){ .size = SIZE, .used = card.now };
	return memory;
}

static enum gb_use_kind use(struct memory *memory, enum gb_access access, size_t fresh)
{
	enum gb_use_kind kind;

	gb_use_tensor(&card, &memory->tensor, access);
	kind = gb_use_kind_of(&card, &memory->tensor, access, SIZE, fresh);
	gb_use_extent(&card, &memory->extent, SIZE, false, &memory->tensor, kind);
	return kind;
}

static enum gb_use_kind standing(const struct memory *memory, bool vacant)
{
	uint64_t rank =
		gb_use_standing(&card, &memory->extent, (struct gb_situation){ .vacant = vacant })
			.rank;

	return (enum gb_use_kind)(rank - gb_use_rank(GB_USE_WORK, false));
}

UNIT_CASE(a_weight_is_told_from_an_activation_in_the_first_step)
{
	struct memory weight = allocated(), saved;

	card.now += 2 * WINDOW;
	saved = allocated();
	assert_int_equal(use(&saved, GB_ACCESS_INPUT, SIZE), GB_USE_WORK);
	assert_int_equal(use(&weight, GB_ACCESS_INPUT, SIZE), GB_USE_DENSE);
	card.now += 2 * WINDOW;
	assert_int_equal(use(&saved, GB_ACCESS_INPUT, SIZE), GB_USE_OTHER);
	assert_int_equal(standing(&saved, false), GB_USE_WORK);
}

UNIT_CASE(an_input_that_is_too_large_to_stream_is_dense_or_read_in_place)
{
	struct memory weight = allocated(), fresh;

	card.now += 2 * WINDOW;
	fresh = allocated();
	assert_int_equal(use(&fresh, GB_ACCESS_LARGE, SIZE), GB_USE_OTHER);
	assert_int_equal(use(&weight, GB_ACCESS_LARGE, SIZE), GB_USE_DENSE);
}

UNIT_CASE(a_lasting_tensor_is_paged_in_only_beside_larger_activations)
{
	struct memory filters = allocated();

	for (int step = 0; step < 3; step++) {
		card.now += 2 * WINDOW;
		assert_int_equal(use(&filters, GB_ACCESS_ANY, SIZE / 8), GB_USE_OTHER);
	}
	assert_int_equal(use(&filters, GB_ACCESS_ANY, SIZE), GB_USE_OTHER);
	assert_int_equal(use(&filters, GB_ACCESS_ONCE, 2 * SIZE), GB_USE_OTHER);
	assert_int_equal(use(&filters, GB_ACCESS_ANY, 2 * SIZE), GB_USE_WORK);
}

UNIT_CASE(a_weights_address_in_another_kernel_changes_nothing)
{
	struct memory weight = allocated();

	card.now += 2 * WINDOW;
	assert_int_equal(use(&weight, GB_ACCESS_INPUT, 0), GB_USE_DENSE);
	assert_int_equal(use(&weight, GB_ACCESS_ANY, 8 * SIZE), GB_USE_DENSE);
	assert_int_equal(use(&weight, GB_ACCESS_ONCE, 0), GB_USE_DENSE);
}

UNIT_CASE(a_size_beside_a_count_is_no_pointer)
{
	assert_false(gb_use_believes((uint64_t)4 << 32 | 3072));
	assert_false(gb_use_believes((uint64_t)4 << 32 | 0x55555556));
	assert_true(gb_use_believes(0x4f6001800));
}

UNIT_CASE(rereading_what_has_spilled_hardly_advances_the_clock)
{
	struct memory stack = allocated();
	uint64_t start = card.now + WINDOW;

	stack.tensor.size = WINDOW;
	for (int launch = 0; launch < 100; launch++) {
		uint64_t before = card.now;

		gb_use_extent(&card, &stack.extent, WINDOW, true, &stack.tensor, GB_USE_OTHER);
		gb_use_done(&card, &stack.tensor, WINDOW, before);
	}
	assert_in_range(card.now - start, 1, WINDOW);
}

/* The step is far longer than the memory is large, and a workspace returns many times in it. */
UNIT_CASE(the_logits_of_a_long_step_are_never_idle)
{
	struct memory weight = allocated(), logits = allocated(), workspace = allocated();

	weight.tensor.size = 4 * WINDOW;
	for (int step = 0; step < 6; step++) {
		for (int layer = 0; layer < 4; layer++) {
			card.now += 2 * WINDOW;
			use(&workspace, GB_ACCESS_ANY, 0);
		}
		if (step > 3)
			assert_int_equal(standing(&logits, true), GB_USE_WORK);
		use(&weight, GB_ACCESS_INPUT, 0);
		logits.tensor = (struct gb_tensor_use){ .size = SIZE, .used = card.now };
		use(&logits, GB_ACCESS_ANY, SIZE);
		card.now += 2 * card.total;
		use(&weight, GB_ACCESS_INPUT, 0);
	}
	card.now += 9 * card.total;
	assert_int_equal(standing(&logits, true), GB_USE_IDLE);
}

UNIT_CASE(weights_are_not_idle_until_others_have_had_a_pass_without_them)
{
	struct memory weight = allocated(), other = allocated();

	for (int step = 0; step < 3; step++) {
		card.now += 2 * WINDOW;
		use(&weight, GB_ACCESS_INPUT, 0);
	}
	card.now += 20 * WINDOW;
	assert_int_equal(standing(&weight, false), GB_USE_DENSE);
	for (int step = 0; step < 2; step++) {
		card.now += 2 * WINDOW;
		use(&other, GB_ACCESS_INPUT, 0);
	}
	assert_int_equal(standing(&weight, false), GB_USE_IDLE);
}

UNIT_CASE(a_freed_block_leaves_before_an_older_activation)
{
	struct memory saved = allocated(), freed = allocated();
	struct gb_standing older, later;

	use(&saved, GB_ACCESS_ANY, SIZE);
	use(&freed, GB_ACCESS_ANY, SIZE);
	assert_false(gb_use_is_resting(&card, &freed.extent));
	card.now += WINDOW / 2;
	assert_true(gb_use_is_resting(&card, &freed.extent));
	older = gb_use_standing(&card, &saved.extent, (struct gb_situation){ 0 });
	later = gb_use_standing(&card, &freed.extent, (struct gb_situation){ .vacant = true });
	assert_int_equal(older.rank, later.rank);
	assert_true(older.age < later.age);
}

UNIT_CASE(a_model_that_is_used_again_stops_being_idle)
{
	struct memory weight = allocated();

	for (int prompt = 0; prompt < 2; prompt++) {
		card.now += 100 * card.total;
		use(&weight, GB_ACCESS_INPUT, 0);
	}
	assert_int_equal(standing(&weight, false), GB_USE_IDLE);
	for (int token = 0; token < 10; token++) {
		card.now += WINDOW / 4;
		use(&weight, GB_ACCESS_INPUT, 0);
	}
	assert_int_equal(standing(&weight, false), GB_USE_DENSE);
}

UNIT_CASE(the_link_is_the_limit_only_while_it_is_mostly_busy)
{
	struct gb_link_load load = { 0 };

	gb_link_note(&load, 30 * GiB, 10 * GiB);
	assert_false(gb_link_is_the_limit(&load));
	gb_link_note(&load, 0, 10 * GiB);
	gb_link_note(&load, 30 * GiB, 10 * GiB);
	assert_true(gb_link_is_the_limit(&load));
	gb_link_note(&load, 30 * GiB, 0);
	assert_false(gb_link_is_the_limit(&load));
	for (int second = 0; second < GB_LINK_SECONDS; second++)
		gb_link_note(&load, 4 * GiB, 10 * GiB);
	assert_false(gb_link_is_the_limit(&load));
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_weight_is_told_from_an_activation_in_the_first_step),
	cmocka_unit_test(an_input_that_is_too_large_to_stream_is_dense_or_read_in_place),
	cmocka_unit_test(a_lasting_tensor_is_paged_in_only_beside_larger_activations),
	cmocka_unit_test(a_weights_address_in_another_kernel_changes_nothing),
	cmocka_unit_test(a_size_beside_a_count_is_no_pointer),
	cmocka_unit_test(rereading_what_has_spilled_hardly_advances_the_clock),
	cmocka_unit_test(the_logits_of_a_long_step_are_never_idle),
	cmocka_unit_test(weights_are_not_idle_until_others_have_had_a_pass_without_them),
	cmocka_unit_test(a_freed_block_leaves_before_an_older_activation),
	cmocka_unit_test(a_model_that_is_used_again_stops_being_idle),
	cmocka_unit_test(the_link_is_the_limit_only_while_it_is_mostly_busy),
};

UNIT_MAIN(cases)
