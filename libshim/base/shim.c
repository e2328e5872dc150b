#include "base/shim.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/config.h"
#include "base/log.h"
#include "base/shortage.h"
#include "base/stats.h"
#include "cuda/driver.h"
#include "status/summary.h"

struct gb_options gb_options;
char gb_shim_problem[GB_ERROR_MAX];

/* The process whose figures gb_stats holds, or 0 while the shim is not configured. */
static _Atomic pid_t owner;

/* Held while the options are read. Once @decided is set, they are never read again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool decided;

static bool has_figures(void)
{
	return gb_stats.vram.peak || gb_stats.ram.peak || gb_stats.peer.peak ||
	       gb_stats.disk.peak || gb_stats.refused;
}

/* A child that inherits no figures will have only its own, as a server's worker does. */
static void after_fork(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	if (owner && !has_figures())
		owner = getpid();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

/* False after a shortage, which may have hidden a file, or the name that a section goes by. */
static bool configure(void)
{
	unsigned int shortages = gb_shortages;
	bool good = gb_config_load(&gb_options, GB_SYSTEM_CONFIG, gb_shim_problem);

	if (shortages != gb_shortages)
		return false;
	if (!good)
		gb_log(GB_LOG_ERROR, "%s; standing aside", gb_shim_problem);
	if (!good || gb_options.enable == GB_ENABLE_OFF)
		return true;
	gb_log_level = gb_options.log;
	gb_anchor_path(gb_options.stats);
	gb_anchor_path(gb_options.ledger);
	gb_anchor_path(gb_options.disk);
	owner = getpid();
	return true;
}

bool gb_shim_configured(void)
{
	if (!decided) {
		pthread_mutex_lock(&lock);
		if (!decided)
			decided = configure();
		pthread_mutex_unlock(&lock);
	}
	return owner;
}

bool gb_shim_may_serve(void)
{
	gb_shim_configured();
	return !decided || owner;
}

bool gb_shim_enabled(int (*driver_version)(void))
{
	static atomic_int version;

	if (!gb_shim_configured())
		return false;
	if (!version)
		version = driver_version();
	if (version && version < GB_OLDEST_DRIVER)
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
