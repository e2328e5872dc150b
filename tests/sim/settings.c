/* The simulated machine, from the variables that docs/development.md lists. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "sim/sim.h"

static struct sim_settings settings;

static unsigned long number(const char *name, unsigned long fallback, unsigned long most,
			    bool *plus)
{
	const char *text = getenv(name);
	unsigned long value;
	char *end;

	if (!text)
		return fallback;
	value = strtoul(text, &end, 10);
	if (plus)
		*plus = !strcmp(end, "+");
	if (end == text || value > most || (*end && !(plus && *plus)))
		sim_die("%s=%s: expected a number of at most %lu", name, text, most);
	return value;
}

static size_t size(const char *name, size_t fallback)
{
	const char *text = getenv(name);

	if (text && !gb_parse_size(text, &fallback))
		sim_die("%s=%s: expected a size such as 256M", name, text);
	return fallback;
}

static void read_settings(void)
{
	settings.vram = size("SIM_VRAM", 256 * MiB);
	settings.driver_ram = size("SIM_DRIVER_RAM", SIZE_MAX);
	settings.vram_file = getenv("SIM_VRAM_FILE");
	settings.shared = getenv("SIM_SHARED");
	settings.gpus = (int)number("SIM_GPUS", 1, SIM_MAX_GPUS, NULL);
	settings.driver_version = (int)number("SIM_DRIVER_VERSION", SIM_NEWEST, 99990, NULL);
	settings.integrated = number("SIM_DMABUF_IMPORT", 0, 1, NULL);
	settings.p2p_speed = number("SIM_P2P", 20, 1000, NULL);
	settings.nvlink = number("SIM_NVLINK", 0, 1, NULL);
	settings.idle_copies = number("SIM_IDLE_COPIES", 0, UINT32_MAX, NULL);
	settings.loads_wait = number("SIM_LOADS_WAIT", 0, 1, NULL);
	settings.liar = number("SIM_LIAR", SIM_MAX_GPUS, SIM_MAX_GPUS, NULL);
	settings.seed = number("SIM_SEED", 1, UINT32_MAX, NULL);
	settings.fail_at = number("SIM_FAIL_AT", 0, UINT32_MAX, &settings.fail_lasting);
	settings.fail_watcher = number("SIM_FAIL_WATCHER", 0, 1, NULL);
	settings.fail_call = getenv("SIM_FAIL_CALL");
}

const struct sim_settings *sim_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_settings);
	return &settings;
}
