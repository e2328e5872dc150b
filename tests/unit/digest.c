#include "disk/digest.h"

#include "unit/unit.h"

/* Two rows and a part of one. */
#define BYTES 75
#define BITS (BYTES * 8)

static void flip(unsigned char *bytes, int bit)
{
	bytes[bit / 8] ^= 1 << bit % 8;
}

UNIT_CASE(any_one_or_two_bits_change_it)
{
	unsigned char bytes[BYTES] = { 0 };
	uint64_t zeros = gb_digest(bytes, BYTES);

	assert_int_not_equal(gb_digest(bytes, BYTES - 1), zeros);
	for (int first = 0; first < BITS; first++) {
		flip(bytes, first);
		assert_int_not_equal(gb_digest(bytes, BYTES), zeros);
		for (int second = 0; second < first; second++) {
			flip(bytes, second);
			assert_int_not_equal(gb_digest(bytes, BYTES), zeros);
			flip(bytes, second);
		}
		flip(bytes, first);
	}
	assert_int_equal(gb_digest(bytes, BYTES), zeros);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(any_one_or_two_bits_change_it),
};

UNIT_MAIN(cases)
