#include "base/size.h"

#include "common/random.h"
#include "unit/unit.h"

static size_t parsed(const char *text)
{
	size_t size = 1;

	if (!gb_parse_size(text, &size))
		fail_msg("\"%s\" was refused", text);
	return size;
}

UNIT_CASE(every_spelling_is_binary)
{
	static const char *const spellings[] = { "12G",	  "12g",     "12GB",   "12GiB", "12Gi",
						 "12 gb", "12\tGIB", "012.0G", "12288M" };

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		assert_int_equal(parsed(spellings[i]), 12 * GiB);
	assert_int_equal(parsed("7B"), 7);
	assert_int_equal(parsed("3k"), 3 * KiB);
	assert_int_equal(parsed("2T"), 2048 * GiB);
}

UNIT_CASE(fractions_round_down)
{
	assert_int_equal(parsed("11.5G"), 11 * GiB + 512 * MiB);
	assert_int_equal(parsed(".25M"), 256 * KiB);
	assert_int_equal(parsed("0.1K"), 102);
	assert_int_equal(parsed("0.9999999999999999999T"), 1024 * GiB - 1);
}

UNIT_CASE(only_zero_needs_no_unit)
{
	size_t size;

	assert_int_equal(parsed("0"), 0);
	assert_int_equal(parsed("0G"), 0);
	assert_false(gb_parse_size("12", &size));
	assert_false(gb_parse_size("0.5", &size));
}

UNIT_CASE(nonsense_is_refused_and_changes_nothing)
{
	static const char *const bad[] = { "",	   "G",	    ".",    ".G",    "-1G",  "+1G",
					   "1,5G", "1..5G", "1e3M", "0x10M", "1GG",  "1BB",
					   "1iB",  "1P",    "1G2",  "50%",   "1 G B" };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		size_t size = 7;

		if (gb_parse_size(bad[i], &size) || size != 7)
			fail_msg("\"%s\" was taken for %zu", bad[i], size);
	}
}

UNIT_CASE(huge_sizes_do_not_wrap)
{
	size_t size;

	assert_int_equal(parsed("1024T"), GB_SIZE_LIMIT);
	assert_false(gb_parse_size("1024.001T", &size));
	assert_false(gb_parse_size("16777216T", &size));
	assert_false(gb_parse_size("18446744073709551617B", &size));
	assert_false(gb_parse_size("340282366920938463463374607431768211457B", &size));
}

UNIT_CASE(formats_with_one_decimal)
{
	assert_string_equal(GB_SIZE(0), "0 B");
	assert_string_equal(GB_SIZE(1023), "1023 B");
	assert_string_equal(GB_SIZE(KiB), "1.0 KiB");
	assert_string_equal(GB_SIZE(11 * GiB + 512 * MiB), "11.5 GiB");
	assert_string_equal(GB_SIZE(2 * MiB - 1), "2.0 MiB");
	assert_string_equal(GB_SIZE(SIZE_MAX), "16777216.0 TiB");
}

UNIT_CASE(what_is_printed_can_be_read_back)
{
	uint64_t random = 1;

	for (int i = 0; i < 10000; i++) {
		size_t size = random_below(&random, GB_SIZE_LIMIT >> random_below(&random, 50));

		assert_in_range(parsed(GB_SIZE(size)), sub_floor(size, size / 20 + 1),
				size + size / 20);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(every_spelling_is_binary),
	cmocka_unit_test(fractions_round_down),
	cmocka_unit_test(only_zero_needs_no_unit),
	cmocka_unit_test(nonsense_is_refused_and_changes_nothing),
	cmocka_unit_test(huge_sizes_do_not_wrap),
	cmocka_unit_test(formats_with_one_decimal),
	cmocka_unit_test(what_is_printed_can_be_read_back),
};

UNIT_MAIN(cases)
