#include "host/hostmem.h"

#include <stdlib.h>

#include "host/pinning.h"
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

UNIT_CASE(only_strict_overcommit_limits_private_pages)
{
	root = __func__;
	put("proc/sys/vm/overcommit_memory", "2\n");
	assert_true(gb_host_limits_private_pages(root));
	put("proc/sys/vm/overcommit_memory", "1\n");
	assert_int_equal(gb_host_limits_private_pages(root), gb_host_limits_private_pages("/none"));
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
	assert_true(gb_host_is_short(root, 19 * GiB + MiB));
}

UNIT_CASE(a_deficit_is_pressing_beyond_a_quarter_of_the_reserve)
{
	root = __func__;
	assert_int_equal(gb_host_deficit(root, 0, false), 0);
	machine(__func__, 40 * GiB, 3 * GiB);
	assert_int_equal(gb_host_deficit(root, 0, false), GiB);
	assert_int_equal(gb_host_deficit(root, 0, true), 0);
	machine(__func__, 40 * GiB, GiB);
	assert_int_equal(gb_host_deficit(root, 0, true), 2 * GiB);
	machine(__func__, 40 * GiB, 30 * GiB);
	put("proc/self/cgroup", "0::/\n");
	put("sys/fs/cgroup/memory.max", "%zu\n", 20 * GiB);
	assert_int_equal(gb_host_deficit(root, 18 * GiB, false), 0);
	assert_int_equal(gb_host_deficit(root, 19 * GiB, false), GiB);
}

UNIT_CASE(the_cache_of_zfs_gives_way_down_to_its_floor)
{
	machine(__func__, 40 * GiB, 6 * GiB);
	put("proc/spl/kstat/zfs/arcstats",
	    "name type data\nc_min   4    %zu\nsize    4    %zu\ndata_size 4 1\n", 2 * GiB,
	    30 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 30 * GiB);
	put("proc/self/cgroup", "0::/\n");
	put("sys/fs/cgroup/memory.max", "%zu\n", 10 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 9 * GiB);
}

/* As in an LXC container, whose meminfo shows its own limit, and whose arcstats are the host's. */
UNIT_CASE(a_cache_counts_only_where_meminfo_has_room_for_it)
{
	root = __func__;
	put("proc/meminfo",
	    "MemTotal: %zu kB\nMemAvailable: %zu kB\nAnonPages: %zu kB\nShmem: %zu kB\n", 20 * MiB,
	    12 * MiB, 5 * MiB, 3 * MiB);
	put("proc/spl/kstat/zfs/arcstats", "c_min 4 %zu\nsize 4 %zu\n", 2 * GiB, 60 * GiB);
	assert_int_equal(gb_host_spare(root, 0), 10 * GiB);
}

static void keep_memos_in_root(void)
{
	char path[PATH_MAX];

	assert_non_null(realpath(root, path));
	setenv("XDG_CACHE_HOME", path, 1);
}

/* What is spare of 40 GiB, if programs use 2, so many are in no figure, and so many are pinned. */
static size_t spare_with(size_t hidden, size_t pinned)
{
	size_t free_kib = (38 - hidden) * MiB;

	put("proc/meminfo",
	    "MemTotal: %zu kB\nMemFree: %zu kB\nMemAvailable: %zu kB\nAnonPages: %zu kB\n",
	    40 * MiB, free_kib, free_kib, 2 * MiB);
	return gb_host_spare(root, pinned * GiB) / GiB;
}

UNIT_CASE(ram_that_the_driver_has_kept_is_spare_again)
{
	root = __func__;
	put("proc/driver/nvidia/params", "EnableSystemMemoryPools: 529\n");
	put("proc/sys/kernel/random/boot_id", "first\n");
	keep_memos_in_root();
	assert_int_equal(spare_with(4, 0), 30);
	assert_int_equal(spare_with(24, 20), 10);
	/* That model has gone, and another takes half of what it left. */
	assert_int_equal(spare_with(24, 0), 30);
	assert_int_equal(spare_with(24, 10), 20);
	/* A virtual machine takes 8 GiB that show in no figure either. */
	assert_int_equal(spare_with(32, 0), 22);
	/* It has gone, and the kernel has taken half of the pool back. */
	assert_int_equal(spare_with(14, 0), 30);
	put("proc/sys/kernel/random/boot_id", "second\n");
	assert_int_equal(spare_with(24, 0), 10);
}

UNIT_CASE(a_pool_that_the_kernel_counts_is_not_counted_again)
{
	root = __func__;
	put("proc/driver/nvidia/params", "EnableSystemMemoryPools: 529\n");
	put("proc/sys/kernel/random/boot_id", "first\n");
	keep_memos_in_root();
	spare_with(0, 0);
	spare_with(20, 20);
	put("proc/meminfo",
	    "MemTotal: %zu kB\nMemFree: %zu kB\nMemAvailable: %zu kB\nCached: %zu kB\n"
	    "KReclaimable: %zu kB\nSlab: %zu kB\nSReclaimable: %zu kB\n",
	    40 * MiB, 4 * MiB, 25 * MiB, 15 * MiB, 21 * MiB, MiB, MiB);
	assert_int_equal(gb_host_spare(root, 0), 21 * GiB);
}

UNIT_CASE(only_a_driver_with_pools_keeps_ram)
{
	static const char version[] =
		"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  %d.45.04  Release\n";

	root = __func__;
	put("proc/driver/nvidia/version", version, 595);
	put("proc/sys/kernel/random/boot_id", "first\n");
	keep_memos_in_root();
	spare_with(0, 0);
	spare_with(20, 20);
	assert_int_equal(spare_with(20, 0), 34);
	put("proc/driver/nvidia/version", version, 580);
	assert_int_equal(spare_with(20, 0), 14);
	put("proc/driver/nvidia/version", version, 595);
	put("proc/driver/nvidia/params", "EnableSystemMemoryPools: 0\n");
	assert_int_equal(spare_with(20, 0), 14);
}

UNIT_CASE(wsl2_pins_half_or_what_it_has_been_seen_to)
{
	machine(__func__, 40 * GiB, 38 * GiB);
	keep_memos_in_root();
	put("proc/sys/kernel/osrelease", "6.12.0-amd64\n");
	assert_false(gb_pinning_refused(root, GiB));
	assert_int_equal(gb_pinning_limit(root), SIZE_MAX);
	put("proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n");
	assert_int_equal(gb_pinning_limit(root), 20 * GiB);
	assert_true(gb_pinning_refused(root, 3 * GiB));
	assert_int_equal(gb_pinning_limit(root), 3 * GiB);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_tenth_is_kept_within_limits),
	cmocka_unit_test(pinned_pages_are_already_missing_from_meminfo),
	cmocka_unit_test(only_strict_overcommit_limits_private_pages),
	cmocka_unit_test(nothing_is_spare_without_proc),
	cmocka_unit_test(cgroup_v2_counts_pinned_pages_but_not_cache),
	cmocka_unit_test(the_tightest_ancestor_decides),
	cmocka_unit_test(a_container_sees_its_group_as_the_root),
	cmocka_unit_test(cgroup_v1),
	cmocka_unit_test(later_growth_is_left_room),
	cmocka_unit_test(short_is_less_than_half_the_reserve),
	cmocka_unit_test(a_deficit_is_pressing_beyond_a_quarter_of_the_reserve),
	cmocka_unit_test(the_cache_of_zfs_gives_way_down_to_its_floor),
	cmocka_unit_test(a_cache_counts_only_where_meminfo_has_room_for_it),
	cmocka_unit_test(ram_that_the_driver_has_kept_is_spare_again),
	cmocka_unit_test(a_pool_that_the_kernel_counts_is_not_counted_again),
	cmocka_unit_test(only_a_driver_with_pools_keeps_ram),
	cmocka_unit_test(wsl2_pins_half_or_what_it_has_been_seen_to),
};

UNIT_MAIN(cases)
