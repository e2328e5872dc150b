#include "host/hostmem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/shortage.h"
#include "host/ledger.h"
#include "host/pinning.h"

/* Version 1 writes "no limit" as a number near 2^63. */
#define NO_LIMIT (SIZE_MAX / 4)

#define LARGEST_RESERVE (8 * GiB)

/* A value of vm.overcommit_memory. */
#define NEVER_OVERCOMMIT 2

struct cgroup_files {
	const char *mount, *limits[2], *usage, *cache[2];
};

static const struct cgroup_files cgroup_v2 = {
	"/sys/fs/cgroup",
	{ "memory.max", "memory.high" },
	"memory.current",
	{ "active_file ", "inactive_file " },
};

static const struct cgroup_files cgroup_v1 = {
	"/sys/fs/cgroup/memory",
	{ "memory.limit_in_bytes", NULL },
	"memory.usage_in_bytes",
	{ "total_active_file ", "total_inactive_file " },
};

/* The number on the first line that starts with @key, or @fallback. */
static size_t read_number(const char *dir, const char *name, const char *key, size_t fallback)
{
	FILE *file = name ? gb_open_text("%s/%s", dir, name) : NULL;
	size_t value = fallback;
	char line[128], *end;

	if (!file)
		return fallback;
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		value = strtoull(line + strlen(key), &end, 10);
		if (end == line + strlen(key))
			value = fallback;
		break;
	}
	fclose(file);
	return value;
}

/* What stays unpinned, for the program's own heap and for everything else that runs. */
static size_t reserve_of(size_t total)
{
	return clamp_size(total / 10, 128 * MiB, LARGEST_RESERVE);
}

/* How a limit is judged: the machine's, or a cgroup's. */
struct question {
	const char *root;
	size_t pinned;
	size_t (*kept)(size_t total, size_t later);
	size_t later;
	size_t credit;		    /* is added to the answer, so that it can show a debt */
	struct gb_cgroup *tightest; /* if that is all that is asked for */
};

/* The lower half of the reserve is never planned for. To be in it is to be short. */
static size_t floor_of(size_t total, size_t later)
{
	(void)later;
	return reserve_of(total) / 2;
}

/* A cache fills the machine up to the reserve, so some use of that is only noise. */
static size_t most_of_reserve(size_t total, size_t later)
{
	(void)later;
	return reserve_of(total) / 4 * 3;
}

/* Later growth may have the upper half. On a small machine it must not take all the room. */
static size_t reserve_with(size_t total, size_t later)
{
	return max_size(reserve_of(total), floor_of(total, 0) + min_size(later, total / 4));
}

static void note_limit(struct gb_cgroup *tightest, const char *dir, size_t limit)
{
	struct stat file;

	if (limit <= tightest->limit && !stat(dir, &file))
		*tightest = (struct gb_cgroup){ limit, sub_floor(limit, reserve_of(limit)),
						file.st_ino };
}

static size_t spare_in_group(const struct cgroup_files *files, const char *dir,
			     const struct question *q)
{
	size_t limit = min_size(read_number(dir, files->limits[0], "", SIZE_MAX),
				read_number(dir, files->limits[1], "", SIZE_MAX));
	size_t used;

	if (limit >= NO_LIMIT)
		return SIZE_MAX;
	if (q->tightest) {
		note_limit(q->tightest, dir, limit);
		return limit;
	}
	/* The model file's page cache is charged to the group, but gives way. */
	used = read_number(dir, files->usage, "", 0);
	for (size_t i = 0; i < ARRAY_SIZE(files->cache); i++)
		used = sub_floor(used, read_number(dir, "memory.stat", files->cache[i], 0));
	return sub_floor(limit + q->credit, used + q->pinned + q->kept(limit, q->later));
}

/* The tightest of the group at @path and its ancestors. Cuts @path down as it goes. */
static size_t spare_in_hierarchy(const struct cgroup_files *files, char *path,
				 const struct question *q)
{
	size_t spare = SIZE_MAX;

	for (;;) {
		char *dir = gb_path("%s%s%s", q->root, files->mount, path);
		char *slash = strrchr(path, '/');

		spare = min_size(spare, dir ? spare_in_group(files, dir, q) : 0);
		free(dir);
		if (!slash)
			return spare;
		*slash = '\0';
	}
}

static size_t spare_in_cgroups(const struct question *q)
{
	static const char v2_prefix[] = "0::", v1_marker[] = ":memory:";
	FILE *file = gb_open_text("%s/proc/self/cgroup", q->root);
	size_t spare = SIZE_MAX, capacity = 0;
	char *line = NULL;

	if (!file)
		return spare;
	while (getline(&line, &capacity, file) > 0) {
		char *v1 = strstr(line, v1_marker);

		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, v2_prefix, strlen(v2_prefix)))
			spare = min_size(
				spare, spare_in_hierarchy(&cgroup_v2, line + strlen(v2_prefix), q));
		else if (v1)
			spare = min_size(spare,
					 spare_in_hierarchy(&cgroup_v1, v1 + strlen(v1_marker), q));
	}
	free(line);
	fclose(file);
	return spare;
}

struct gb_cgroup gb_host_cgroup(const char *root)
{
	struct gb_cgroup tightest = { SIZE_MAX, SIZE_MAX, 0 };

	spare_in_cgroups(&(struct question){ .root = root, .tightest = &tightest });
	return tightest;
}

size_t gb_host_meminfo(const char *root, const char *key)
{
	return read_number(root, "proc/meminfo", key, 0) * KiB;
}

static size_t held_in_all(const struct question *q)
{
	return q->pinned + gb_ledger_others_lately();
}

/* In a container, meminfo may show only its own share, while these caches are the whole host's. */
static size_t reclaimable(const struct question *q, size_t unavailable)
{
	size_t size = gb_zfs_reclaimable(q->root) + gb_driver_reclaimable(q->root, held_in_all(q));
	size_t used;

	if (!size)
		return 0;
	used = gb_host_meminfo(q->root, "AnonPages:") + gb_host_meminfo(q->root, "Shmem:");
	return min_size(size, sub_floor(unavailable, used));
}

static size_t answer(const struct question *q)
{
	size_t total = gb_host_meminfo(q->root, "MemTotal:");
	size_t available = gb_host_meminfo(q->root, "MemAvailable:");

	if (available)
		available += reclaimable(q, sub_floor(total, available));
	return min_size(sub_floor(available + q->credit, q->kept(total, q->later)),
			spare_in_cgroups(q));
}

/* A limit that could not be read may be the tightest. */
size_t gb_host_spare_leaving(const char *root, size_t pinned, size_t later)
{
	unsigned int shortages = gb_shortages;
	size_t spare = answer(&(struct question){ root, pinned, reserve_with, later, 0, NULL });

	return shortages == gb_shortages ? spare : 0;
}

size_t gb_host_spare(const char *root, size_t pinned)
{
	return gb_host_spare_leaving(root, pinned, 0);
}

bool gb_host_is_short(const char *root, size_t pinned)
{
	unsigned int shortages = gb_shortages;

	return gb_host_meminfo(root, "MemTotal:") &&
	       !answer(&(struct question){ root, pinned, floor_of, 0, 0, NULL }) &&
	       shortages == gb_shortages;
}

/* It is 0 if it cannot be known. */
size_t gb_host_deficit(const char *root, size_t pinned, bool pressing)
{
	struct question q = { .root = root,
			      .pinned = pinned,
			      .kept = pressing ? most_of_reserve : reserve_with,
			      .credit = LARGEST_RESERVE };
	unsigned int shortages = gb_shortages;
	size_t lack = gb_host_meminfo(root, "MemTotal:") ? sub_floor(q.credit, answer(&q)) : 0;

	return shortages == gb_shortages ? lack : 0;
}

bool gb_host_limits_private_pages(const char *root)
{
	struct rlimit limit;

	return read_number(root, "proc/sys/vm/overcommit_memory", "", 0) == NEVER_OVERCOMMIT ||
	       (!getrlimit(RLIMIT_DATA, &limit) && limit.rlim_cur != RLIM_INFINITY);
}
