/* The digest by which a twin is known to equal its extent. */
#include <string.h>

#include "tiers/move_kernels.h"
#include "unit.h"

#define WORDS 64
#define MOST_BLOCKS 7

struct gb_host_block gb_host_block;

static _Alignas(16) u64 data[WORDS], copy[WORDS];

static struct gb_sum digest(u32 blocks)
{
	struct gb_sum parts[MOST_BLOCKS], sum = { 0, 0 };

	for (u32 block = 0; block < blocks; block++) {
		gb_host_block = (struct gb_host_block){ .x = block, .count = blocks };
		gb_scan((struct gb_scan){ (u64)data, sizeof(data), (u64)copy, (u64)parts });
		sum.low += parts[block].low;
		sum.high += parts[block].high;
	}
	return sum;
}

static void assert_both_halves_differ(struct gb_sum before)
{
	struct gb_sum after = digest(1);

	assert_int_not_equal(after.low, before.low);
	assert_int_not_equal(after.high, before.high);
}

UNIT_CASE(the_digest_and_the_copy_do_not_depend_on_the_blocks)
{
	struct gb_sum one, many;

	for (size_t i = 0; i < WORDS; i++)
		data[i] = i * i;
	one = digest(1);
	memset(copy, 0, sizeof(copy));
	many = digest(MOST_BLOCKS);
	assert_memory_equal(&one, &many, sizeof(one));
	assert_memory_equal(copy, data, sizeof(data));
}

/* Negating floats flips the same bit in many words, which cancels out in a plain sum. */
UNIT_CASE(one_bit_or_the_same_bit_twice_changes_the_digest)
{
	struct gb_sum zeros;

	memset(data, 0, sizeof(data));
	zeros = digest(1);
	for (size_t bit = 0; bit < (size_t)WORDS * 64; bit++) {
		data[bit / 64] = 1ULL << bit % 64;
		assert_both_halves_differ(zeros);
		data[(bit / 64 + 2) % WORDS] = data[bit / 64];
		assert_both_halves_differ(zeros);
		memset(data, 0, sizeof(data));
	}
}

UNIT_CASE(the_same_numbers_in_another_order_change_the_digest)
{
	struct gb_sum first;

	memset(data, 0, sizeof(data));
	data[0] = 1;
	first = digest(1);
	for (size_t i = 1; i < WORDS; i++) {
		data[i - 1] = 0;
		data[i] = 1;
		assert_both_halves_differ(first);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(the_digest_and_the_copy_do_not_depend_on_the_blocks),
	cmocka_unit_test(one_bit_or_the_same_bit_twice_changes_the_digest),
	cmocka_unit_test(the_same_numbers_in_another_order_change_the_digest),
};

UNIT_MAIN(cases)
