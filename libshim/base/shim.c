#include "base/shim.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/config.h"
#include "base/log.h"
#include "base/shortage.h"

struct gb_options gb_options;
char gb_shim_problem[GB_ERROR_MAX];

/* Whether the options are good, and leave the shim on. */
static atomic_bool configured;

/* Held while the options are read. Once @decided is set, they are never read again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool decided;

static void after_fork(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
	configured = true;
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
	return configured;
}

bool gb_shim_may_serve(void)
{
	gb_shim_configured();
	return !decided || configured;
}
