#include "base/shim.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/config.h"
#include "base/driver.h"
#include "base/log.h"
#include "base/stats.h"
#include "base/summary.h"

struct gb_options gb_options;
char gb_shim_problem[GB_ERROR_MAX];

/* The process whose figures gb_stats holds, or 0 while the shim is not configured. */
static _Atomic pid_t owner;

static bool has_figures(void)
{
	return gb_stats.vram.peak || gb_stats.ram.peak || gb_stats.peer.peak ||
	       gb_stats.disk.peak || gb_stats.refused;
}

/* A child that inherits no figures will have only its own, as a server's worker does. */
static void after_fork(void)
{
	if (owner && !has_figures())
		owner = getpid();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

static void configure(void)
{
	if (!gb_config_load(&gb_options, GB_SYSTEM_CONFIG, gb_shim_problem)) {
		gb_log(GB_LOG_ERROR, "%s; standing aside", gb_shim_problem);
		return;
	}
	if (gb_options.enable == GB_ENABLE_OFF)
		return;
	gb_log_level = gb_options.log;
	gb_anchor_path(gb_options.stats);
	gb_anchor_path(gb_options.ledger);
	gb_anchor_path(gb_options.disk);
	owner = getpid();
}

bool gb_shim_configured(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, configure);
	return owner;
}

bool gb_shim_enabled(int (*driver_version)(void))
{
	static atomic_int version;

	if (!gb_shim_configured())
		return false;
	if (!version)
		version = driver_version();
	if (version < GB_OLDEST_DRIVER)
		gb_log_limited(1, GB_LOG_ERROR,
			       "this NVIDIA driver is older than 525; standing aside");
	return version >= GB_OLDEST_DRIVER;
}

/* Makes no driver call: the driver may be gone by now. */
__attribute__((destructor)) static void finish(void)
{
	struct gb_gpu_counters gpu;
	int err;

	if (!owner || owner != getpid())
		return;

	gpu = gb_stats_gpu();
	if (gb_options.accel == GB_ACCEL_VERIFY && (gb_stats.ram.peak || gb_stats.peer.peak))
		gb_log(gpu.differences ? GB_LOG_ERROR : GB_LOG_NOTICE,
		       "verify: %llu of %llu accelerated launches differed from the in-place result",
		       gpu.differences, gpu.verified);

	/* A helper process that allocated nothing must not overwrite the worker's summary. */
	if (!gb_options.stats[0] || !has_figures())
		return;
	err = gb_summary_write(gb_options.stats);
	if (err)
		gb_log(GB_LOG_ERROR, "cannot write %s: %s", gb_options.stats, strerror(err));
}
