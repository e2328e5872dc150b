#include "cuda/unseen.h"

#include <link.h>
#include <string.h>

#include "base/loader.h"
#include "base/lock.h"
#include "cuda/past_shim.h"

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

static const char *find_any_worker(void)
{
	const char *worker;

	if (dl_iterate_phdr(find_worker, &worker))
		return worker;
	if (gb_has_deeply_bound_cuda())
		return "a library that is loaded with RTLD_DEEPBIND";
	return gb_has_driver_in_namespace() ? "a library that is loaded with dlmopen" : NULL;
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
		worker = find_any_worker();
	}
	return worker;
}
