#include "base/stats.h"

struct gb_stats gb_stats;

struct gb_gpu_counters gb_stats_gpu(void)
{
	struct gb_gpu_counters sum = { 0 };

	for (int i = 0; i < GB_MAX_DEVICES; i++) {
		const volatile struct gb_gpu_counters *one = gb_stats.gpu[i];

		if (!one)
			continue;
		sum.lookups += one->lookups;
		sum.misses += one->misses;
		sum.fetched_bytes += one->fetched_bytes;
		sum.guessed_bytes += one->guessed_bytes;
		sum.gathered_bytes += one->gathered_bytes;
		sum.verified += one->verified;
		sum.differences += one->differences;
	}
	return sum;
}
