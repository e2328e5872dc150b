#include "base/options.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "unit/unit.h"

static struct gb_options opts;
static char error[GB_ERROR_MAX];

static bool set(const char *name, const char *value)
{
	const struct gb_option *option = gb_option_find(name);

	assert_non_null(option);
	return gb_option_set(&opts, option, value, "origin", error);
}

UNIT_CASE(defaults)
{
	memset(&opts, 0x55, sizeof(opts));
	gb_options_init(&opts);
	assert_true(opts.vram == GB_UNSET && opts.headroom == GB_UNSET && opts.ram == GB_UNSET);
	assert_int_equal(opts.backend, GB_BACKEND_AUTO);
	assert_int_equal(opts.report, GB_REPORT_AUTO);
	assert_int_equal(opts.accel, GB_ACCEL_ON);
	assert_int_equal(opts.log, GB_LOG_NOTICE);
	assert_string_equal(opts.stats, "");
}

UNIT_CASE(the_table_is_consistent)
{
	for (const struct gb_option *option = gb_option_table; option->name; option++) {
		char variable[64];

		snprintf(variable, sizeof(variable), "GREENBOOST_%s", option->name);
		for (char *c = variable; *c; c++)
			*c = (char)(*c == '-' ? '_' : toupper(*c));
		assert_string_equal(option->variable, variable);
		assert_ptr_equal(gb_option_find(option->name), option);
		assert_true(*option->help && *option->fallback);
		for (const char *const *word = option->words; word && *word; word++) {
			assert_non_null(strstr(option->value, *word));
			assert_true(set(option->name, *word));
		}
	}
}

UNIT_CASE(names_are_whole_and_in_any_case)
{
	assert_ptr_equal(gb_option_find("VRAM"), gb_option_find("vram"));
	assert_null(gb_option_find("vra"));
	assert_null(gb_option_find("vrams"));
	assert_null(gb_option_find(""));
}

UNIT_CASE(each_value_reaches_its_field)
{
	gb_options_init(&opts);
	assert_true(set("vram", "1G") && set("headroom", "2G") && set("ram", "3G"));
	assert_true(set("backend", "driver") && set("accel", "Verify") && set("log", "DEBUG"));
	assert_true(set("report", "real") && set("stats", "a b.json"));
	assert_true(opts.vram == GiB && opts.headroom == 2 * GiB && opts.ram == 3 * GiB);
	assert_int_equal(opts.backend, GB_BACKEND_DRIVER);
	assert_int_equal(opts.accel, GB_ACCEL_VERIFY);
	assert_int_equal(opts.log, GB_LOG_DEBUG);
	assert_int_equal(opts.report, GB_REPORT_REAL);
	assert_string_equal(opts.stats, "a b.json");
}

UNIT_CASE(report_takes_a_word_or_a_size)
{
	assert_true(set("report", "20G"));
	assert_int_equal(opts.report, GB_REPORT_SIZE);
	assert_int_equal(opts.report_size, 20 * GiB);
	assert_true(set("report", "all"));
	assert_int_equal(opts.report, GB_REPORT_ALL);
}

UNIT_CASE(peer_takes_a_list_of_gpus)
{
	static const char *const bad[] = { "",	  "1,",	  ",1",	 "-1",	"16",
					   "1-3", "gpu1", "0x1", "1.5", "18446744073709551617" };

	assert_true(set("peer", "1") && opts.peer == 2);
	assert_true(set("peer", "15,0") && opts.peer == 0x8001);
	assert_true(set("peer", "None") && opts.peer == 0);
	assert_true(set("peer", "3, 1 2") && opts.peer == 14);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_false(set("peer", bad[i]));
		assert_non_null(strstr(error, "as in 1 or 2,3"));
		assert_int_equal(opts.peer, 14);
	}
}

UNIT_CASE(a_speed_is_in_gigabytes_a_second)
{
	static const char *const bad[] = {
		"", "0", "-1", "12G", "12Gb/s", "12,5", "1e3", "100001"
	};

	assert_true(set("link-speed", "12") && opts.link_speed == 12000000000);
	assert_true(set("link-speed", "0.5 gb/s") && opts.link_speed == 500000000);
	assert_true(set("ram-speed", "44.8GB/s") && opts.ram_speed == 44800000000);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_false(set("ram-speed", bad[i]));
		assert_non_null(strstr(error, "as in 12 or 24.5GB/s"));
		assert_int_equal(opts.ram_speed, 44800000000);
	}
}

UNIT_CASE(a_bad_value_is_named_and_changes_nothing)
{
	static struct gb_options before;

	gb_options_init(&opts);
	memcpy(&before, &opts, sizeof(opts));
	assert_false(set("vram", "auto"));
	assert_false(set("report", "12"));
	assert_false(set("stats", ""));
	assert_false(set("accel", "1G"));
	assert_string_equal(error, "origin: bad value \"1G\": expected on|off|verify");
	assert_memory_equal(&opts, &before, sizeof(opts));
}

UNIT_CASE(a_path_must_fit)
{
	char path[PATH_MAX + 1] = { 0 };

	memset(path, 'x', PATH_MAX);
	assert_false(set("stats", path));
	assert_non_null(strstr(error, "expected FILE"));
	assert_true(set("stats", path + 1));
	assert_string_equal(opts.stats, path + 1);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(defaults),
	cmocka_unit_test(the_table_is_consistent),
	cmocka_unit_test(names_are_whole_and_in_any_case),
	cmocka_unit_test(each_value_reaches_its_field),
	cmocka_unit_test(report_takes_a_word_or_a_size),
	cmocka_unit_test(peer_takes_a_list_of_gpus),
	cmocka_unit_test(a_speed_is_in_gigabytes_a_second),
	cmocka_unit_test(a_bad_value_is_named_and_changes_nothing),
	cmocka_unit_test(a_path_must_fit),
};

UNIT_MAIN(cases)
