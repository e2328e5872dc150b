/*
 * What makes greenboost-rooted of the command, through the linker's --wrap:
 *
 *   TEST_ROOT=DIR       stands for /
 *   TEST_PATIENCE_MS=N
 *   TEST_POOL_ERROR=N   what opening the pool gives
 *   TEST_POOL_MOST=N    bytes at which the pool stops growing
 *   TEST_POOL_GATE=PATH the pool stays at half of its new size until this exists
 *   TEST_INIT=WHAT      cuInit will "hang", "crash", be "absent", or return a number
 *   TEST_CACHE=1        cuInit makes its cache's directory, as the real one does
 *   TEST_MEMFD=WHAT     the same, for that backend's self-test
 */
#include "../../tools/machine.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tiers/tier.h"

void *__real_gb_lookup(void *handle, const char *name);
CUresult __real_gb_tier_selftest(struct gb_backing sample);

static size_t number(const char *name, size_t fallback)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : fallback;
}

/* Never the real one. */
const char *__wrap_gb_root(void)
{
	const char *root = getenv("TEST_ROOT");

	if (!root || strlen(root) < 2)
		abort();
	return root;
}

unsigned int __wrap_gb_patience_ms(void)
{
	return (unsigned int)number("TEST_PATIENCE_MS", 60000);
}

int __wrap_gb_pool_probe(void)
{
	return (int)number("TEST_POOL_ERROR", ENOENT);
}

static void set_size(const char *path, size_t size)
{
	struct gb_path fresh = gb_under(path, ".new");
	FILE *file = fopen(fresh.text, "we");

	if (!file || fprintf(file, "%zu\n", size) < 0 || fclose(file) || rename(fresh.text, path))
		abort();
}

int __wrap_gb_write_attribute(const char *path, const char *text)
{
	size_t wanted = strtoull(text, NULL, 10), most = number("TEST_POOL_MOST", wanted);
	const char *gate = getenv("TEST_POOL_GATE");

	if (getenv("TEST_POOL_ERROR"))
		return __wrap_gb_pool_probe();
	set_size(path, wanted / 2);
	while (gate && access(gate, F_OK))
		gb_sleep_ms(10);
	set_size(path, min_size(wanted, most));
	return wanted > most ? ENOMEM : 0;
}

static bool is(const char *variable, const char *what)
{
	const char *text = getenv(variable);

	return text && !strcmp(text, what);
}

static CUresult misbehave(const char *variable)
{
	while (is(variable, "hang"))
		pause();
	if (is(variable, "crash"))
		raise(SIGSEGV);
	return (CUresult)number(variable, 0);
}

static CUresult broken_init(unsigned int flags)
{
	(void)flags;
	return misbehave("TEST_INIT");
}

static void make_cache(void)
{
	const char *named = getenv("CUDA_CACHE_PATH"), *home = getenv("HOME");

	if (named || home)
		mkdir(named ? named : gb_under(home, "/.nv").text, 0700);
}

void *__wrap_gb_lookup(void *handle, const char *name)
{
	if (getenv("TEST_CACHE") && !strcmp(name, "cuInit"))
		make_cache();
	if (!getenv("TEST_INIT") || strcmp(name, "cuInit") != 0)
		return __real_gb_lookup(handle, name);
	return is("TEST_INIT", "absent") ? NULL : (void *)broken_init;
}

CUresult __wrap_gb_tier_selftest(struct gb_backing sample)
{
	if (sample.tier == &gb_tier_memfd && getenv("TEST_MEMFD"))
		return misbehave("TEST_MEMFD");
	return __real_gb_tier_selftest(sample);
}
