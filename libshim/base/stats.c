#include "base/stats.h"

#include <stdio.h>
#include <stdlib.h>

struct gb_stats gb_stats;

void gb_gauge_add(struct gb_gauge *gauge, size_t bytes)
{
	size_t now = atomic_fetch_add(&gauge->now, bytes) + bytes;
	size_t peak = gauge->peak;

	while (peak < now && !atomic_compare_exchange_weak(&gauge->peak, &peak, now))
		;
}

void gb_gauge_sub(struct gb_gauge *gauge, size_t bytes)
{
	gauge->now -= bytes;
}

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

/* Integers only: the program may have chosen a locale with a decimal comma. */
static void print_json(FILE *file)
{
	struct gb_gpu_counters gpu = gb_stats_gpu();
	const char *backend = gb_stats.backend;

	fprintf(file, "{\n  \"version\": \"%s\",\n  \"backend\": \"%s\",\n", GB_VERSION,
		backend ? backend : "none");
	fprintf(file,
		"  \"peak_bytes\": {\"vram\": %zu, \"ram\": %zu, \"disk\": %zu, \"peer\": %zu},\n",
		gb_stats.vram.peak, gb_stats.ram.peak, gb_stats.disk.peak, gb_stats.peer.peak);
	fprintf(file,
		"  \"exit_bytes\": {\"vram\": %zu, \"ram\": %zu, \"disk\": %zu, \"peer\": %zu},\n",
		gb_stats.vram.now, gb_stats.ram.now, gb_stats.disk.now, gb_stats.peer.now);
	fprintf(file, "  \"moved_bytes\": %zu,\n  \"refused_allocations\": %zu,\n",
		gb_stats.moved_bytes, gb_stats.refused);
	fprintf(file,
		"  \"launches\": {\"staged\": %zu, \"prefetched\": %zu, \"cached\": %zu, "
		"\"gathered\": %zu, \"in_place\": %zu},\n",
		gb_stats.staged, gb_stats.prefetched, gb_stats.cached, gb_stats.gathered,
		gb_stats.in_place);
	fprintf(file, "  \"probation\": {\"passed\": %zu, \"failed\": %zu},\n",
		gb_stats.probation_passed, gb_stats.probation_failed);
	fprintf(file,
		"  \"expert_cache\": {\"peak_bytes\": %zu, \"lookups\": %llu, \"misses\": %llu, "
		"\"fetched_bytes\": %llu, \"guessed_bytes\": %llu, \"gathered_bytes\": %llu},\n",
		gb_stats.cache.peak, gpu.lookups, gpu.misses, gpu.fetched_bytes, gpu.guessed_bytes,
		gpu.gathered_bytes);
	fprintf(file,
		"  \"disk\": {\"cache_peak_bytes\": %zu, \"read_bytes\": %zu, "
		"\"written_bytes\": %zu},\n",
		gb_stats.disk_cache.peak, gb_stats.disk_read, gb_stats.disk_written);
	fprintf(file, "  \"verify\": {\"launches\": %llu, \"differences\": %llu}\n}\n",
		gpu.verified, gpu.differences);
}

char *gb_stats_json(void)
{
	char *text = NULL;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	if (!file)
		return NULL;
	print_json(file);
	if (!fclose(file))
		return text;
	free(text);
	return NULL;
}
