#include "cuda/unseen.h"

#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "base/file.h"
#include "base/loader.h"
#include "base/lock.h"

/* How many libraries there were before a load with RTLD_DEEPBIND that may not have ended, or 0. */
static atomic_size_t before_deep_load;
static atomic_bool deep_load_had_cuda;

bool gb_names_cuda(const char *text, size_t size, void *unused)
{
	static const char *const libraries[] = { "libcuda", "libcublas", "libcudnn" };

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (memmem(text, size, libraries[i], strlen(libraries[i])))
			return true;
	return false;
}

static int count_library(struct dl_phdr_info *info, size_t size, void *count)
{
	(void)info;
	(void)size;
	++*(size_t *)count;
	return 0;
}

static int uses_cuda(struct dl_phdr_info *info, size_t size, void *data)
{
	size_t *skip = data;

	(void)size;
	if (!*skip)
		return gb_scan_file(info->dlpi_name, gb_names_cuda, NULL);
	--*skip;
	return 0;
}

/* The flag applies to all that such a load brings with it, and the loader lists those last. */
static void examine_deep_load(void)
{
	size_t skip = before_deep_load;

	if (skip && !deep_load_had_cuda && dl_iterate_phdr(uses_cuda, &skip))
		deep_load_had_cuda = true;
}

/* A load is known to have ended only when its own thread starts the next. */
void gb_unseen_before_load(bool deep)
{
	static _Thread_local bool was_deep;
	size_t count = 0, none = 0;

	if (was_deep) {
		examine_deep_load();
		before_deep_load = 0;
	}
	if (deep)
		dl_iterate_phdr(count_library, &count);
	was_deep = deep && atomic_compare_exchange_strong(&before_deep_load, &none, count);
}

static int find_worker(struct dl_phdr_info *info, size_t size, void *data)
{
	static const struct {
		const char *file, *purpose;
	} workers[] = {
		{ "libnvoptix.so", "OptiX" },
		{ "libnvidia-encode.so", "the video encoder" },
		{ "libnvcuvid.so", "the video decoder" },
		{ "libnvidia-opticalflow.so", "optical flow" },
	};

	(void)size;
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		if (starts_with(basename(info->dlpi_name), workers[i].file)) {
			*(const char **)data = workers[i].purpose;
			return 1;
		}
	}
	return 0;
}

/*
 * The loader holds the lock that these take only to change its list, and never while a library's
 * constructor runs, so gb_core_lock may come first.
 */
const char *gb_unseen_worker(void)
{
	static unsigned long long seen;
	static const char *worker;
	unsigned long long generation = gb_loader_generation();

	gb_assert_held(GB_RANK_CORE);
	if (generation != seen) {
		seen = generation;
		worker = NULL;
		dl_iterate_phdr(find_worker, &worker);
		examine_deep_load();
	}
	return deep_load_had_cuda ? "a library that is loaded with RTLD_DEEPBIND" : worker;
}
