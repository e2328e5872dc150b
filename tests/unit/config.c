#include "base/config.h"

#include <stdlib.h>

#include "unit/files.h"

static struct gb_options opts;
static char error[GB_ERROR_MAX];

static bool read_bytes(const void *bytes, size_t size)
{
	write_bytes("test.conf", bytes, size);
	return gb_config_load(&opts, "test.conf", error);
}

static void accept(const char *text)
{
	if (!read_bytes(text, strlen(text)))
		fail_msg("%s", error);
}

static void refuse(const char *text, const char *start)
{
	assert_false(read_bytes(text, strlen(text)));
	if (strncmp(error, start, strlen(start)) != 0)
		fail_msg("\"%s\" does not start with \"%s\"", error, start);
}

UNIT_CASE(any_line_ending)
{
	accept("vram = 1G\r\nram = 2G\rheadroom = 3G\nlog = off");
	assert_true(opts.vram == GiB && opts.ram == 2 * GiB && opts.headroom == 3 * GiB);
	assert_int_equal(opts.log, GB_LOG_OFF);
}

UNIT_CASE(byte_order_mark)
{
	accept("\xef\xbb\xbfvram = 1G\r\n");
	assert_int_equal(opts.vram, GiB);
}

UNIT_CASE(no_break_spaces)
{
	accept("\xc2\xa0vram\xc2\xa0=\xc2\xa0 1G\xc2\xa0# why\nstats = caf\xc3\xa0\n");
	assert_int_equal(opts.vram, GiB);
	assert_string_equal(opts.stats, "caf\xc3\xa0");
}

UNIT_CASE(comments_and_blanks)
{
	accept("# ram = 1G\n; ram = 2G\n\n \t\n\tvram\t=\t3 GiB \t# why\nstats=a#b.json # c\n");
	assert_true(opts.ram == GB_UNSET && opts.vram == 3 * GiB);
	assert_string_equal(opts.stats, "a#b.json");
	accept("");
	assert_true(opts.vram == GB_UNSET);
}

UNIT_CASE(quotes)
{
	accept("vram = '1G'\nstats = \" it's # a=b \" # comment\n");
	assert_int_equal(opts.vram, GiB);
	assert_string_equal(opts.stats, " it's # a=b ");
	refuse("vram = \"1G\n", "test.conf:1: the quotes");
	refuse("vram = \"1G'\n", "test.conf:1: the quotes");
	refuse("vram = \"1\"G\n", "test.conf:1: the quotes");
}

UNIT_CASE(any_case_and_the_last_line_wins)
{
	accept("vram = 1G\nVRAM = 2g\nAccel = OFF\n");
	assert_int_equal(opts.vram, 2 * GiB);
	assert_int_equal(opts.accel, GB_ACCEL_OFF);
}

UNIT_CASE(errors_give_file_and_line)
{
	refuse("\n# one\r\n\r\nvram = big\r\n", "test.conf:4: bad value \"big\"");
	refuse("vram = 1G\nvrma = 1G\n", "test.conf:2: unknown option \"vrma\"");
	refuse("vram 1G\n", "test.conf:1: expected \"name = value\", not \"vram 1G\"");
	refuse("vram = # later\n", "test.conf:1: bad value \"\"");
	refuse("= 1G\n", "test.conf:1: unknown option \"\"");
}

UNIT_CASE(a_section_is_for_its_program)
{
	/* This one is called config. */
	accept("vram = 1G\nram = 1G\n[program other]\nvram = 2G\nenable = off\n"
	       " [ Program\xc2\xa0\"CONFIG\" ] # me\r\nram = 3G\n[program confi]\nram = 4G\n");
	assert_true(opts.vram == GiB && opts.ram == 3 * GiB);
	assert_int_equal(opts.enable, GB_ENABLE_ON);
}

UNIT_CASE(a_mistake_in_any_section_is_an_error)
{
	static const char *const bad[] = {
		"[other]",
		"[program]",
		"[program ]",
		"[programother]",
		"[program other",
		"[program a] b",
		"[program /bin/a]",
		"[program llama-*]",
		"[program a, b]",
		"[program \"a]",
		"[]",
	};

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		refuse(bad[i], "test.conf:1: expected \"[program NAME]\"");
	refuse("[program other]\nvram = big\n", "test.conf:2: bad value \"big\"");
}

UNIT_CASE(a_section_ends_with_its_file)
{
	write_text("system.conf", "[program config]\nvram = 1G\nram = 1G\n[program other]\n");
	write_text("xdg/greenboost.conf", "ram = 2G\n");
	setenv("XDG_CONFIG_HOME", "xdg", 1);
	assert_true(gb_config_load(&opts, "system.conf", error));
	assert_true(opts.vram == GiB && opts.ram == 2 * GiB);
}

static bool applies(const char *name, char *const *argv)
{
	char text[128];

	snprintf(text, sizeof(text), "[program %s]\nvram = 1G\n", name);
	write_text("system.conf", text);
	assert_true(gb_config_load_for(argv, &opts, "system.conf", error));
	return opts.vram == GiB;
}

#define APPLIES(name, ...) applies(name, (char *[]){ __VA_ARGS__, NULL })

UNIT_CASE(a_program_goes_by_its_command_script_or_module)
{
	assert_true(APPLIES("LM Studio", "/opt/lm studio"));
	assert_true(APPLIES("python3.99", "/usr/bin/python3.99", "train.py"));
	assert_true(APPLIES("train.py", "python3", "-u", "-X", "dev", "-Wignore", "a/train.py"));
	assert_true(APPLIES("vllm", "/venv/bin/python", "/venv/bin/vllm", "serve"));
	assert_true(APPLIES("vllm", "python", "-um", "vllm.entrypoints.openai.api_server"));
	assert_true(APPLIES("start.sh", "/bin/bash", "-o", "errexit", "./start.sh"));

	assert_false(APPLIES("vllm", "python", "-m", "vllm_tools"));
	assert_false(APPLIES("vllm", "python", "-c", "vllm"));
	assert_false(APPLIES("vllm", "python", "train.py", "vllm"));
	assert_false(APPLIES("vllm", "python", "-m"));
	assert_false(APPLIES("train.py", "less", "train.py"));
	/* It is about to become another. */
	assert_false(APPLIES("config", "true"));
}

UNIT_CASE(comfyui_is_known_by_what_is_beside_its_script)
{
	write_text("any/comfy/model_management.py", "");
	assert_true(APPLIES("ComfyUI", "python", "any/main.py"));
	assert_false(APPLIES("comfyui", "python", "any/other.py"));
	assert_false(APPLIES("comfyui", "python", "main.py"));
}

UNIT_CASE(only_a_missing_file_is_ignored)
{
	static char large[64 * KiB + 1];

	write_text("dir/file", "");
	assert_true(gb_config_load(&opts, "missing.conf", error));
	assert_true(gb_config_load(&opts, "dir/file/below.conf", error));
	assert_false(gb_config_load(&opts, "dir", error));
	assert_string_equal(error, "dir: Is a directory");

	assert_false(read_bytes("\xff\xfev\0r\0", 6));
	assert_non_null(strstr(error, "UTF-8"));
	memset(large, '#', sizeof(large));
	assert_true(read_bytes(large, sizeof(large) - 1));
	assert_false(read_bytes(large, sizeof(large)));
	assert_string_equal(error, "test.conf: larger than 64 KiB");
}

UNIT_CASE(a_variable_beats_the_user_who_beats_the_system)
{
	write_text("system.conf", "vram = 1G\nram = 1G\nheadroom = 1G\n");
	write_text("xdg/greenboost.conf", "vram = 2G\nram = 2G\n");
	setenv("XDG_CONFIG_HOME", "xdg", 1);
	setenv("GREENBOOST_VRAM", "3G", 1);
	setenv("GREENBOOST_RAM", "", 1);
	assert_true(gb_config_load(&opts, "system.conf", error));
	assert_true(opts.vram == 3 * GiB && opts.ram == 2 * GiB && opts.headroom == GiB);

	setenv("GREENBOOST_VRAM", "3", 1);
	assert_false(gb_config_load(&opts, "system.conf", error));
	assert_non_null(strstr(error, "GREENBOOST_VRAM: bad value \"3\""));
	unsetenv("GREENBOOST_VRAM");
}

UNIT_CASE(the_users_file_is_under_home_by_default)
{
	write_text("home/.config/greenboost.conf", "vram = 1G\n");
	setenv("HOME", "home", 1);
	setenv("XDG_CONFIG_HOME", "", 1);
	assert_true(gb_config_load(&opts, "missing.conf", error));
	assert_int_equal(opts.vram, GiB);

	unsetenv("HOME");
	assert_true(gb_config_load(&opts, "missing.conf", error));
	assert_true(opts.vram == GB_UNSET);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(any_line_ending),
	cmocka_unit_test(byte_order_mark),
	cmocka_unit_test(no_break_spaces),
	cmocka_unit_test(comments_and_blanks),
	cmocka_unit_test(quotes),
	cmocka_unit_test(any_case_and_the_last_line_wins),
	cmocka_unit_test(errors_give_file_and_line),
	cmocka_unit_test(a_section_is_for_its_program),
	cmocka_unit_test(a_mistake_in_any_section_is_an_error),
	cmocka_unit_test(a_section_ends_with_its_file),
	cmocka_unit_test(a_program_goes_by_its_command_script_or_module),
	cmocka_unit_test(comfyui_is_known_by_what_is_beside_its_script),
	cmocka_unit_test(only_a_missing_file_is_ignored),
	cmocka_unit_test(a_variable_beats_the_user_who_beats_the_system),
	cmocka_unit_test(the_users_file_is_under_home_by_default),
};

UNIT_MAIN(cases)
