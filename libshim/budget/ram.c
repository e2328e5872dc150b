#include "budget/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/program.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "base/size.h"
#include "base/stats.h"
#include "engines/llama_server.h"
#include "greenboost_ioctl.h"
#include "host/hostmem.h"
#include "host/ledger.h"
#include "tiers/pool.h"
#include "tiers/registered.h"

/* cuda.h offers the import of a dma-buf from this version on, and only on integrated GPUs. */
#define IMPORT_SINCE 13000

static const struct gb_tier *const tiers[GB_SOURCES] = {
	[GB_FROM_IMPORT] = &gb_tier_imported,
	[GB_FROM_POOL] = &gb_tier_pool,
	[GB_FROM_DRIVER] = &gb_tier_driver,
	[GB_FROM_MEMFD] = &gb_tier_memfd,
};

/* The driver's pages are the only ones that escape the kernel's cgroup accounting. */
static size_t driver_bytes;
/* What the request in hand will bring this process's RAM to, or 0. */
static size_t promised;
/* What the program has pinned itself. */
static size_t pinned;

static bool chosen(int backend)
{
	return gb_options.backend == GB_BACKEND_AUTO || gb_options.backend == backend;
}

static const char *pool_problem(int err)
{
	switch (err) {
	case ENOENT:
	case ENODEV:
	case ENXIO:
		return "greenboost.ko is not loaded";
	case EACCES:
	case EPERM:
		return "no permission for " GREENBOOST_DEVICE ": join the group video";
	case EPROTO:
		return "greenboost.ko is of another version";
	default:
		return GREENBOOST_DEVICE " cannot be opened";
	}
}

bool gb_ram_init(struct gb_device *dev)
{
	unsigned int shortages = gb_shortages;
	bool pool;

	dev->pool_error = chosen(GB_BACKEND_POOL) ? gb_pool_probe() : 0;
	pool = chosen(GB_BACKEND_POOL) && !dev->pool_error;
	if (dev->pool_error && gb_options.backend == GB_BACKEND_POOL && shortages == gb_shortages)
		gb_log_limited(1, GB_LOG_ERROR,
			       "the pool backend cannot be used, so nothing can "
			       "spill: %s",
			       pool_problem(dev->pool_error));

	/* An integrated GPU's memory is the RAM already, all but what the pool has set aside. */
	dev->sources[GB_FROM_IMPORT].chosen =
		pool && dev->integrated && gb_driver_version() >= IMPORT_SINCE;
	dev->sources[GB_FROM_POOL].chosen = pool;
	dev->sources[GB_FROM_DRIVER].chosen = !dev->integrated && chosen(GB_BACKEND_DRIVER);
	dev->sources[GB_FROM_MEMFD].chosen = !dev->integrated && chosen(GB_BACKEND_MEMFD);
	dev->expects_registered = pool || gb_options.backend == GB_BACKEND_MEMFD;
	return pool || !dev->integrated;
}

static bool is_open(const struct gb_device *dev, enum gb_source source)
{
	return dev->sources[source].chosen && !dev->sources[source].failed;
}

bool gb_ram_possible(const struct gb_device *dev)
{
	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++)
		if (is_open(dev, source))
			return true;
	return false;
}

static const char *ledger(void)
{
	static bool joined;

	if (!joined) {
		unsigned int shortages = gb_shortages;

		gb_ledger_join(gb_host_cgroup("").id);
		joined = shortages == gb_shortages;
	}
	return gb_ledger_path(&gb_options);
}

/* A cgroup's usage leaves out the driver's pages, so only the ledger shows other members'. */
static size_t host_supply(size_t later)
{
	size_t spare = gb_host_spare_leaving("", driver_bytes, later);
	size_t fellows = gb_ledger_fellows(ledger());

	if (!fellows)
		return spare;
	return min_size(spare, sub_floor(gb_host_cgroup("").usable, fellows + gb_stats.ram.now));
}

/* Asked each time, and also under --ram: other programs take memory while a model loads. */
static size_t supply_leaving(bool from_pool, bool from_host, size_t later)
{
	struct gb_pool_supply pool = from_pool ? gb_pool_supply() : (struct gb_pool_supply){ 0 };

	return pool.set_aside + max_size(pool.regainable, from_host ? host_supply(later) : 0);
}

static size_t supply(bool from_pool, bool from_host)
{
	return supply_leaving(from_pool, from_host, 0);
}

size_t gb_ram_others(void)
{
	return gb_ledger_others(ledger());
}

/* The pool's RAM is set aside, so what the program pins is not taken from it. */
static size_t pinned_of_budget(void)
{
	return gb_options.backend == GB_BACKEND_POOL ? 0 : pinned;
}

static void publish(void)
{
	int err =
		gb_ledger_set(ledger(), max_size(gb_stats.ram.now, promised) + pinned_of_budget());

	if (err)
		gb_log_limited(1, gb_options.ledger[0] ? GB_LOG_ERROR : GB_LOG_INFO,
			       "cannot use the ledger %s: %s; other processes will not count this "
			       "one's RAM",
			       ledger(), strerror(err));
}

static bool leaves_prompt_cache;

/* 0 if it cannot be known just now. */
static size_t default_budget(void)
{
	unsigned int shortages = gb_shortages;
	char **argv = gb_program_arguments();
	size_t later = gb_llama_server_growth(argv), budget;

	free(argv);
	leaves_prompt_cache = later;
	if (later)
		gb_log_limited(
			1, GB_LOG_INFO,
			"the RAM budget leaves room for a prompt cache of %s; --cache-ram or "
			"--ram changes that",
			GB_SIZE(later));
	budget = supply_leaving(chosen(GB_BACKEND_POOL), gb_options.backend != GB_BACKEND_POOL,
				later) +
		 gb_ram_others();
	return shortages == gb_shortages ? budget : 0;
}

/* The default is kept, so that the total stays as the program was told it, unless it is nothing. */
size_t gb_ram_budget(void)
{
	static size_t budget;

	if (gb_options.ram != GB_UNSET)
		return gb_options.ram;
	if (!budget)
		budget = default_budget();
	return budget;
}

const char *gb_ram_advice(void)
{
	return leaves_prompt_cache ? "give llama-server --cache-ram 0" : "free some RAM";
}

size_t gb_ram_budget_left(void)
{
	return sub_floor(gb_ram_budget(), gb_stats.ram.now + pinned_of_budget() + gb_ram_others());
}

/*
 * Without a spill the program is as it would be without the shim, and is never refused. With one,
 * it may overdraw a little: a cache takes all the budget, and libraries pin small buffers late.
 */
bool gb_ram_pin(size_t size)
{
	size_t budget = gb_ram_budget(), overdraft = min_size(budget / 16, GiB);

	if (size && gb_stats.ram.now && gb_options.backend != GB_BACKEND_POOL &&
	    gb_stats.ram.now + pinned + size + gb_ram_others() > budget + overdraft)
		return false;
	pinned += size;
	publish();
	return true;
}

void gb_ram_unpin(size_t size)
{
	pinned -= size;
	publish();
}

/* Publishes first and looks second, so of two processes that race, one at least sees the other. */
bool gb_ram_promise(size_t size)
{
	size_t before = promised;

	promised = max_size(promised, gb_stats.ram.now + size);
	publish();
	if (size <= gb_ram_budget_left())
		return true;
	promised = before;
	publish();
	return false;
}

void gb_ram_end_promise(void)
{
	promised = 0;
	publish();
}

size_t gb_ram_room(const struct gb_device *dev)
{
	bool from_host = is_open(dev, GB_FROM_DRIVER) || is_open(dev, GB_FROM_MEMFD);

	return round_down(
		min_size(supply(is_open(dev, GB_FROM_POOL), from_host), gb_ram_budget_left()),
		dev->granule);
}

/* Docker's default seccomp profile refuses this call, with which the driver places its RAM. */
static bool is_sandboxed(enum gb_source source)
{
	return source == GB_FROM_DRIVER && gb_driver_ram_sandboxed();
}

static void report_failure(const struct gb_device *dev, enum gb_source source, CUresult err)
{
	struct gb_selftest_text problem = gb_selftest_problem(err);
	const char *hint =
		is_sandboxed(source) ?
			"; a seccomp profile blocks get_mempolicy (in Docker, --cap-add SYS_NICE allows it)" :
			"";

	if (source == GB_FROM_IMPORT)
		gb_info("the driver cannot import a dma-buf (%s), so the pool's pages will be "
			"registered",
			problem.text);
	else if (gb_ram_possible(dev))
		gb_log(GB_LOG_NOTICE,
		       "the %s backend failed its self-test (%s), so the "
		       "next will be tried%s",
		       tiers[source]->name, problem.text, hint);
	else
		gb_error("the %s backend failed its self-test (%s), so nothing can spill "
			 "to RAM%s",
			 tiers[source]->name, problem.text, hint);
}

static void run_selftest(struct gb_device *dev, enum gb_source source)
{
	struct gb_source_state *state = &dev->sources[source];
	CUresult err = gb_tier_selftest((struct gb_backing){
		.tier = tiers[source], .dev = dev->ordinal, .size = dev->granule });

	/* A full card says nothing about the backend, and nor does a context that is lost. */
	if ((err == CUDA_ERROR_OUT_OF_MEMORY && !is_sandboxed(source)) ||
	    (err && gb_context_error()))
		return;
	state->works = !err;
	state->failed = err;
	if (!err)
		return;
	if (state->chosen && !state->retry.failures)
		report_failure(dev, source, err);
	state->unfit = gb_tier_is_unfit(err) || is_sandboxed(source);
	gb_retry_failed(&state->retry);
}

static bool passes_selftest(struct gb_device *dev, enum gb_source source)
{
	const struct gb_source_state *state = &dev->sources[source];

	if (!state->works && !state->failed)
		run_selftest(dev, source);
	return state->works;
}

void gb_ram_retest(struct gb_device *dev)
{
	for (enum gb_source source = 0; source < GB_SOURCES; source++) {
		const struct gb_source_state *state = &dev->sources[source];

		if (!state->failed || state->unfit || !gb_retry_is_due(&state->retry))
			continue;
		run_selftest(dev, source);
		if (state->works && state->chosen)
			gb_log(GB_LOG_NOTICE, "the %s backend has now passed its self-test",
			       tiers[source]->name);
	}
}

static bool can_supply(struct gb_device *dev, enum gb_source source, size_t size)
{
	bool pool = source <= GB_FROM_POOL;

	return size <= supply(pool, !pool) && gb_ram_promise(size) && passes_selftest(dev, source);
}

static bool first_works(struct gb_device *dev)
{
	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++)
		if (is_open(dev, source) &&
		    (dev->sources[source].works || can_supply(dev, source, dev->granule)))
			return true;
	return false;
}

bool gb_ram_usable(struct gb_device *dev)
{
	if (!first_works(dev))
		return false;
	/* The others fall back on this one. Its test needs VRAM, and later there may be none. */
	if (!dev->integrated)
		passes_selftest(dev, GB_FROM_DRIVER);
	return true;
}

const struct gb_tier *gb_ram_tier(struct gb_device *dev, size_t size)
{
	if (gb_ram_room(dev) < size)
		return NULL;
	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++)
		if (is_open(dev, source) && passes_selftest(dev, source))
			return tiers[source];
	return NULL;
}

bool gb_driver_ram_has_room(struct gb_device *dev, size_t size)
{
	return !dev->integrated && can_supply(dev, GB_FROM_DRIVER, size);
}

void gb_ram_announce_fallback(const struct gb_device *dev)
{
	if (dev->driver_refused)
		gb_notice_once("the driver has refused more RAM, although some is free; going on "
			       "with the memfd backend");
}

/* The driver wants its RAM in large blocks. memfd takes any pages, so it can follow a refusal. */
CUresult gb_ram_back(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
		     size_t size, bool may_register)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++) {
		if (!is_open(dev, source) || (tiers[source]->registered && !may_register) ||
		    !can_supply(dev, source, size))
			continue;
		err = gb_back(dev, backing, tiers[source], addr, size);
		if (!err && tiers[source]->registered)
			dev->expects_registered = true;
		if (!err && source == GB_FROM_MEMFD && is_open(dev, GB_FROM_DRIVER))
			dev->driver_refused = true;
		if (!err && source != GB_FROM_POOL && may_register && is_open(dev, GB_FROM_POOL))
			gb_notice_once("the pool is full; going on with the %s backend",
				       tiers[source]->name);
		if (err != CUDA_ERROR_OUT_OF_MEMORY)
			break;
	}
	return err;
}

static CUresult back_with_dma_buf(struct gb_device *dev, struct gb_backing *backing,
				  CUdeviceptr addr, size_t size, int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	CUresult err;

	*backing = (struct gb_backing){ .tier = &gb_tier_pool, .dev = dev->ordinal, .size = size };
	err = copy < 0 ? CUDA_ERROR_OUT_OF_MEMORY : gb_registered_adopt(backing, copy);
	if (err)
		return err;
	err = gb_tier_pool.map(backing, addr);
	if (err)
		gb_tier_pool.destroy(backing);
	else
		gb_charge(dev, backing);
	return err;
}

CUresult gb_ram_back_shared(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
			    size_t size, int *fd)
{
	bool from_pool = is_open(dev, GB_FROM_POOL) && can_supply(dev, GB_FROM_POOL, size);
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	*fd = from_pool ? gb_pool_allocate(size) : -1;
	if (*fd >= 0) {
		err = back_with_dma_buf(dev, backing, addr, size, *fd);
		if (!err)
			return err;
		close(*fd);
		*fd = -1;
	}
	if (dev->integrated || gb_options.backend == GB_BACKEND_POOL)
		return is_open(dev, GB_FROM_POOL) ? err : CUDA_ERROR_NOT_SUPPORTED;
	if (can_supply(dev, GB_FROM_MEMFD, size))
		return gb_back(dev, backing, &gb_tier_memfd, addr, size);
	return dev->sources[GB_FROM_MEMFD].failed ? CUDA_ERROR_NOT_SUPPORTED : err;
}

CUresult gb_ram_import(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr *addr,
		       size_t size)
{
	CUresult err;

	if (!is_open(dev, GB_FROM_IMPORT) || !can_supply(dev, GB_FROM_IMPORT, size))
		return CUDA_ERROR_NOT_SUPPORTED;
	*backing =
		(struct gb_backing){ .tier = &gb_tier_imported, .dev = dev->ordinal, .size = size };
	err = gb_tier_imported.import(backing, addr);
	if (!err)
		gb_charge(dev, backing);
	return err;
}

/* Names every backend that has been used. */
static const char *backends_after(const struct gb_tier *tier)
{
	static const char *const names[] = {
		NULL,	 "pool",       "driver",       "pool+driver",
		"memfd", "pool+memfd", "driver+memfd", "pool+driver+memfd",
	};
	static unsigned int used;

	for (unsigned int bit = 1; bit < ARRAY_SIZE(names); bit *= 2)
		if (!strcmp(names[bit], tier->name))
			used |= bit;
	return names[used];
}

void gb_ram_charge(const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_driver)
		driver_bytes += size;
	gb_gauge_add(&gb_stats.ram, size);
	gb_stats.backend = backends_after(tier);
}

void gb_ram_uncharge(const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_driver)
		driver_bytes -= size;
	gb_gauge_sub(&gb_stats.ram, size);
	publish();
}

size_t gb_ram_unseen(void)
{
	return driver_bytes;
}

const char *gb_ram_pool_problem(const struct gb_device *dev)
{
	return dev->pool_error ? pool_problem(dev->pool_error) : NULL;
}
