#include "cuda/unseen.h"

#include "base/loader.h"
#include "base/lock.h"
#include "cuda/past_shim.h"

static const char *find_worker(void)
{
	static const struct {
		const char *file, *purpose;
	} workers[] = {
		{ "libnvoptix.so", "OptiX" },
		{ "libnvidia-encode.so", "the video encoder" },
		{ "libnvcuvid.so", "the video decoder" },
		{ "libnvidia-opticalflow.so", "optical flow" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		if (gb_libraries_named(workers[i].file))
			return workers[i].purpose;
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
		worker = find_worker();
	}
	return worker;
}
