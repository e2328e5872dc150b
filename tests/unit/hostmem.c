#include "host/hostmem.h"

#include "unit/files.h"

/* Each case builds a tree of its own, named after it. */
static const char *root;

static void GB_PRINTF(2, 3) put(const char *name, const char *fmt, ...)
{
	char path[PATH_MAX], text[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	snprintf(path, sizeof(path), "%s/%s", root, name);
	write_text(path, text);
}

static void machine(const char *name, size_t total, size_t available)
{
	root = name;
	put("proc/meminfo", "MemTotal:       %zu kB\nMemFree:  1 kB\nMemAvailable:   %zu kB\n",
	    total / KiB, available / KiB);
}

UNIT_CASE(a_tenth_is_kept_within_limits)
{
	machine(__func__, 40 * GiB, 30 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 26 * GiB);
	machine(__func__, 500 * GiB, 400 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 392 * GiB);
	machine(__func__, 512 * MiB, 256 * MiB);
	assert_int_equal(gb_host_spare(root, 0), 128 * MiB);
	machine(__func__, 40 * GiB, 3 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 0);
}

UNIT_CASE(pinned_pages_are_already_missing_from_meminfo)
{
	machine(__func__, 40 * GiB, 30 * GiB);
	assert_int_equal(gb_host_spare(root, 5 * GiB), 26 * GiB);
}

UNIT_CASE(nothing_is_spare_without_proc)
{
	root = __func__;
	assert_int_equal(gb_host_spare(root, 0), 0);
	put("proc/meminfo", "MemTotal: 1000000 kB\nMemAvailable: unknown\n");
	assert_int_equal(gb_host_spare(root, 0), 0);
}

UNIT_CASE(cgroup_v2_counts_pinned_pages_but_not_cache)
{
	machine(__func__, 100 * GiB, 90 * GiB);
	put("proc/self/cgroup", "0::/app\n");
	put("sys/fs/cgroup/app/memory.max", "%zu\n", 10 * GiB);
	put("sys/fs/cgroup/app/memory.high", "max\n");
	put("sys/fs/cgroup/app/memory.current", "%zu\n", 8 * GiB);
	put("sys/fs/cgroup/app/memory.stat", "anon 1\ninactive_file %zu\nactive_file %zu\n",
	    4 * GiB, 2 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 7 * GiB);
	assert_int_equal(gb_host_spare(root, 3 * GiB), 4 * GiB);
	assert_int_equal(gb_host_spare(root, 8 * GiB), 0);

	put("sys/fs/cgroup/app/memory.high", "%zu\n", 5 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 2 * GiB + 512 * MiB);
}

UNIT_CASE(the_tightest_ancestor_decides)
{
	machine(__func__, 100 * GiB, 90 * GiB);
	put("proc/self/cgroup", "0::/a/b/c\n");
	put("sys/fs/cgroup/a/b/c/memory.max", "max\n");
	assert_int_equal(gb_host_spare(root, 0), 82 * GiB);
	put("sys/fs/cgroup/a/b/memory.max", "%zu\n", 20 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 18 * GiB);
	put("sys/fs/cgroup/a/memory.max", "%zu\n", 30 * GiB);
	put("sys/fs/cgroup/a/memory.current", "%zu\n", 25 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 2 * GiB);
}

UNIT_CASE(a_container_sees_its_group_as_the_root)
{
	machine(__func__, 100 * GiB, 90 * GiB);
	put("sys/fs/cgroup/memory.max", "%zu\n", 10 * GiB);
	put("proc/self/cgroup", "0::/\n");
	assert_int_equal(gb_host_spare(root, 0), 9 * GiB);
	put("proc/self/cgroup", "0::/docker/not-mounted-here\n");
	assert_int_equal(gb_host_spare(root, 0), 9 * GiB);
}

UNIT_CASE(cgroup_v1)
{
	machine(__func__, 100 * GiB, 90 * GiB);
	put("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/app\n0::/\n");
	put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
	assert_int_equal(gb_host_spare(root, 0), 82 * GiB);
	put("sys/fs/cgroup/memory/app/memory.limit_in_bytes", "%zu\n", 10 * GiB);
	put("sys/fs/cgroup/memory/app/memory.usage_in_bytes", "%zu\n", 5 * GiB);
	put("sys/fs/cgroup/memory/app/memory.stat", "inactive_file 1\ntotal_inactive_file %zu\n",
	    3 * GiB);
	assert_int_equal(gb_host_spare(root, GiB), 6 * GiB);
}

UNIT_CASE(later_growth_is_left_room)
{
	machine(__func__, 40 * GiB, 30 * GiB);
	assert_int_equal(gb_host_spare_leaving(root, 0, GiB), 26 * GiB);
	assert_int_equal(gb_host_spare_leaving(root, 0, 8 * GiB), 20 * GiB);
	assert_int_equal(gb_host_spare_leaving(root, 0, SIZE_MAX), 18 * GiB);
	put("proc/self/cgroup", "0::/\n");
	put("sys/fs/cgroup/memory.max", "%zu\n", 20 * GiB);
	assert_int_equal(gb_host_spare_leaving(root, 0, 8 * GiB), 14 * GiB);
}

UNIT_CASE(short_is_less_than_half_the_reserve)
{
	root = __func__;
	assert_false(gb_host_is_short(root, 0));
	machine(__func__, 40 * GiB, 2 * GiB - MiB);
	assert_true(gb_host_is_short(root, 0));
	machine(__func__, 40 * GiB, 2 * GiB + MiB);
	assert_false(gb_host_is_short(root, 0));
	put("proc/self/cgroup", "0::/\n");
	put("sys/fs/cgroup/memory.max", "%zu\n", 20 * GiB);
	assert_false(gb_host_is_short(root, 19 * GiB - MiB));
	assert_true(gb_host_is_short(root, 19 * GiB));
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_tenth_is_kept_within_limits),
	cmocka_unit_test(pinned_pages_are_already_missing_from_meminfo),
	cmocka_unit_test(nothing_is_spare_without_proc),
	cmocka_unit_test(cgroup_v2_counts_pinned_pages_but_not_cache),
	cmocka_unit_test(the_tightest_ancestor_decides),
	cmocka_unit_test(a_container_sees_its_group_as_the_root),
	cmocka_unit_test(cgroup_v1),
	cmocka_unit_test(later_growth_is_left_room),
	cmocka_unit_test(short_is_less_than_half_the_reserve),
};

UNIT_MAIN(cases)
