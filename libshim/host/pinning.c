#include "host/pinning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "host/memo.h"

#define ARC "proc/spl/kstat/zfs/arcstats"
#define FIRST_POOLING_DRIVER 590
/* The peak is written again each time that it has grown by so much. */
#define PEAK_STEP (256 * MiB)
/* Less says more about the moment than about the machine. */
#define LEAST_LIMIT (256 * MiB)
#define LIMIT_DAYS 7
#define BOOT_DAYS 3650
#define TEXT_MAX 160

/* Whether the file has a line that starts with @start. If so, @line is that one. */
static bool find_line(const char *root, const char *name, const char *start, char line[TEXT_MAX])
{
	FILE *file = gb_open_text("%s/%s", root, name);
	bool found = false;

	while (file && !found && fgets(line, TEXT_MAX, file))
		found = starts_with(line, start);
	if (file)
		fclose(file);
	return found;
}

/* The last number on such a line; 0 if there is none. */
static size_t last_number(const char *root, const char *name, const char *start)
{
	char line[TEXT_MAX];
	const char *blank = find_line(root, name, start, line) ? strrchr(line, ' ') : NULL;

	return blank ? strtoull(blank, NULL, 10) : 0;
}

size_t gb_zfs_reclaimable(const char *root)
{
	size_t size = last_number(root, ARC, "size ");

	return size ? sub_floor(size, last_number(root, ARC, "c_min ")) : 0;
}

static bool driver_keeps_pools(const char *root)
{
	char line[TEXT_MAX];
	const char *module;

	if (find_line(root, "proc/driver/nvidia/params", "EnableSystemMemoryPools:", line))
		return strtoull(strchr(line, ':') + 1, NULL, 10);
	module = find_line(root, "proc/driver/nvidia/version", "NVRM", line) ?
			 strstr(line, "Open Kernel Module") :
			 NULL;
	module = module ? strstr(module, "  ") : NULL;
	return module && strtoul(module, NULL, 10) >= FIRST_POOLING_DRIVER;
}

/* What drivers have taken straight from the kernel's page allocator shows in no figure. */
static size_t unaccounted(const char *root)
{
	static const char *const uses[] = {
		"MemFree:",	"Buffers:",    "Cached:",      "SwapCached:", "AnonPages:", "Slab:",
		"KernelStack:", "PageTables:", "VmallocUsed:", "Percpu:",     "Hugetlb:",   "Zswap:"
	};
	FILE *file = gb_open_text("%s/proc/meminfo", root);
	size_t total = 0, known = 0, reclaimable = 0, in_slabs = 0;
	char line[TEXT_MAX];

	while (file && fgets(line, sizeof(line), file)) {
		size_t size = strtoull(line + strcspn(line, " "), NULL, 10) * KiB;

		total += starts_with(line, "MemTotal:") ? size : 0;
		reclaimable += starts_with(line, "KReclaimable:") ? size : 0;
		in_slabs += starts_with(line, "SReclaimable:") ? size : 0;
		for (size_t i = 0; i < ARRAY_SIZE(uses); i++)
			known += starts_with(line, uses[i]) ? size : 0;
	}
	if (file)
		fclose(file);
	/* Pages that a driver declares to be reclaimable are in MemAvailable already. */
	known += sub_floor(reclaimable, in_slabs);
	return sub_floor(total, known + last_number(root, ARC, "size "));
}

/* Since the machine started: the least that was unaccounted for with nothing held, and the most
 * held. */
struct marks {
	size_t floor, peak;
};

/* Returns them as they are after this observation. */
static struct marks update_marks(const char *boot, struct marks now, bool idle)
{
	char *path = gb_memo_path("driver-ram"), text[TEXT_MAX];
	struct marks marks;
	bool known = gb_memo_read(path, BOOT_DAYS, text, sizeof(text)) && starts_with(text, boot) &&
		     gb_memo_number(text, "floor", &marks.floor) &&
		     gb_memo_number(text, "peak", &marks.peak);

	if (!known || now.peak >= marks.peak + PEAK_STEP ||
	    (idle && now.floor + PEAK_STEP <= marks.floor)) {
		marks.floor = known && (!idle || marks.floor < now.floor) ? marks.floor : now.floor;
		marks.peak = known ? max_size(marks.peak, now.peak) : now.peak;
		snprintf(text, sizeof(text), "%.64sfloor %zu\npeak %zu\n", boot, marks.floor,
			 marks.peak);
		if (path)
			gb_memo_write(path, text);
	}
	free(path);
	return marks;
}

/*
 * The driver does not say how large its pools are. They are within what is unaccounted for, but so
 * is the memory of a virtual machine or of another GPU. So only what has appeared there since
 * GreenBoost first looked counts, and no more than GreenBoost has held.
 */
size_t gb_driver_reclaimable(const char *root, size_t held)
{
	char boot[TEXT_MAX];
	struct marks marks;
	size_t hidden;

	if (!driver_keeps_pools(root) ||
	    !find_line(root, "proc/sys/kernel/random/boot_id", "", boot))
		return 0;
	hidden = unaccounted(root);
	marks = update_marks(boot, (struct marks){ hidden, held }, !held);
	return sub_floor(min_size(sub_floor(hidden, marks.floor), marks.peak), held);
}

static bool is_wsl(const char *root)
{
	char line[TEXT_MAX];

	return find_line(root, "proc/sys/kernel/osrelease", "", line) && strstr(line, "microsoft");
}

/* Windows allows about half of the RAM, and on some machines far less. */
size_t gb_pinning_limit(const char *root)
{
	char line[TEXT_MAX], *path;
	size_t half, found = SIZE_MAX;

	if (!is_wsl(root) || !find_line(root, "proc/meminfo", "MemTotal:", line))
		return SIZE_MAX;
	half = strtoull(line + strlen("MemTotal:"), NULL, 10) * KiB / 2;
	path = gb_memo_path("pinning-limit");
	if (gb_memo_read(path, LIMIT_DAYS, line, sizeof(line)))
		gb_memo_number(line, "limit", &found);
	free(path);
	return min_size(half, found);
}

bool gb_pinning_refused(const char *root, size_t held)
{
	char *path = is_wsl(root) && held >= LEAST_LIMIT ? gb_memo_path("pinning-limit") : NULL;
	char text[TEXT_MAX];
	bool noted;

	snprintf(text, sizeof(text), "limit %zu\n", held);
	noted = path && gb_memo_write(path, text);
	free(path);
	return noted;
}
