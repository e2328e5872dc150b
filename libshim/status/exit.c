/* What a process says as it ends: the summary of --stats, and the verdict of --accel verify. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "status/summary.h"

/* The process whose figures the accounts hold. */
static _Atomic pid_t owner;

static bool has_figures(void)
{
	return gb_accounts.vram.peak || gb_accounts.ram.peak || gb_accounts.peer.peak ||
	       gb_accounts.disk.peak || gb_stats.refused;
}

/* A child that inherits no figures will have only its own, as a server's worker does. */
static void after_fork(void)
{
	if (!has_figures())
		owner = getpid();
}

__attribute__((constructor)) static void start(void)
{
	owner = getpid();
	pthread_atfork(NULL, NULL, after_fork);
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
		gb_accounts.vram.peak, gb_accounts.ram.peak, gb_accounts.disk.peak,
		gb_accounts.peer.peak);
	fprintf(file,
		"  \"exit_bytes\": {\"vram\": %zu, \"ram\": %zu, \"disk\": %zu, \"peer\": %zu},\n",
		gb_accounts.vram.now, gb_accounts.ram.now, gb_accounts.disk.now,
		gb_accounts.peer.now);
	fprintf(file, "  \"moved_bytes\": %zu,\n  \"refused_allocations\": %zu,\n",
		gb_stats.moved_bytes, gb_stats.refused);
	fprintf(file, "  \"uncopied_bytes\": %zu,\n  \"written_ahead_bytes\": %zu,\n",
		gb_stats.uncopied_bytes, gb_stats.written_ahead_bytes);
	fprintf(file, "  \"streamed_bytes\": %zu,\n  \"in_place_bytes\": %zu,\n",
		gb_stats.streamed_bytes, gb_stats.in_place_bytes);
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
		gb_accounts.cache.peak, gpu.lookups, gpu.misses, gpu.fetched_bytes,
		gpu.guessed_bytes, gpu.gathered_bytes);
	fprintf(file,
		"  \"disk\": {\"cache_peak_bytes\": %zu, \"read_bytes\": %zu, "
		"\"read_ahead_bytes\": %zu, \"returned_bytes\": %zu, \"written_bytes\": %zu},\n",
		gb_accounts.disk_cache.peak, gb_stats.disk_read, gb_stats.disk_read_ahead,
		gb_stats.disk_returned, gb_stats.disk_written);
	fprintf(file, "  \"verify\": {\"launches\": %llu, \"differences\": %llu}\n}\n",
		gpu.verified, gpu.differences);
}

static int write_summary(void)
{
	char *text = NULL;
	size_t size;
	FILE *file = open_memstream(&text, &size);
	int err;

	if (!file)
		return errno;
	print_json(file);
	err = fclose(file) ? errno : gb_summary_write(gb_options.stats, text);
	free(text);
	return err;
}

/* This makes no driver call, because the driver may be gone by now. */
__attribute__((destructor)) static void finish(void)
{
	struct gb_gpu_counters gpu = gb_stats_gpu();
	int err;

	/* A helper process that allocated nothing must not overwrite the worker's summary. */
	if (owner != getpid() || !has_figures())
		return;
	if (gb_options.accel == GB_ACCEL_VERIFY && (gb_accounts.ram.peak || gb_accounts.peer.peak))
		gb_log(gpu.differences ? GB_LOG_ERROR : GB_LOG_NOTICE,
		       "verify: %llu of %llu accelerated launches differed from the in-place result",
		       gpu.differences, gpu.verified);
	err = gb_options.stats[0] ? write_summary() : 0;
	if (err)
		gb_log(GB_LOG_ERROR, "cannot write %s: %s", gb_options.stats, strerror(err));
}
