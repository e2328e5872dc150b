#include "budget/backends.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "budget/accounts.h"
#include "cuda/captures.h"
#include "greenboost_ioctl.h"
#include "host/hostmem.h"
#include "tiers/anon.h"
#include "tiers/move.h"
#include "tiers/pool.h"
#include "tiers/registered.h"

/* cuda.h offers the import of a dma-buf from this version on, and only on integrated GPUs. */
#define IMPORT_SINCE 13000

static const struct gb_tier *const tiers[GB_SOURCES] = {
	[GB_FROM_IMPORT] = &gb_tier_imported, [GB_FROM_POOL] = &gb_tier_pool,
	[GB_FROM_ANON] = &gb_tier_anon,	      [GB_FROM_DRIVER] = &gb_tier_driver,
	[GB_FROM_MEMFD] = &gb_tier_memfd,
};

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

bool gb_backends_choose(struct gb_device *dev)
{
	unsigned int shortages = gb_shortages;
	bool pool;

	dev->pool_error = gb_backend_is_allowed(GB_BACKEND_POOL) ? gb_pool_probe() : 0;
	pool = gb_backend_is_allowed(GB_BACKEND_POOL) && !dev->pool_error;
	if (dev->pool_error && gb_options.backend == GB_BACKEND_POOL && shortages == gb_shortages)
		gb_log_limited(1, GB_LOG_ERROR,
			       "the pool backend cannot be used, so nothing can "
			       "spill: %s",
			       pool_problem(dev->pool_error));

	/* An integrated GPU's memory is the RAM already, all but what the pool has set aside. */
	dev->sources[GB_FROM_IMPORT].chosen =
		pool && dev->integrated && gb_driver_version() >= IMPORT_SINCE;
	dev->sources[GB_FROM_POOL].chosen = pool;
	dev->sources[GB_FROM_ANON].chosen =
		!dev->integrated && gb_options.backend == GB_BACKEND_ANON;
	dev->takes_shortcut = !dev->integrated && gb_options.backend == GB_BACKEND_AUTO &&
			      !gb_host_limits_private_pages("");
	dev->sources[GB_FROM_DRIVER].chosen =
		!dev->integrated && gb_backend_is_allowed(GB_BACKEND_DRIVER);
	dev->sources[GB_FROM_MEMFD].chosen =
		!dev->integrated && gb_backend_is_allowed(GB_BACKEND_MEMFD);
	dev->expects_registered = pool || gb_options.backend == GB_BACKEND_MEMFD ||
				  gb_options.backend == GB_BACKEND_ANON;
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

size_t gb_ram_room(const struct gb_device *dev)
{
	bool from_host = is_open(dev, GB_FROM_ANON) || is_open(dev, GB_FROM_DRIVER) ||
			 is_open(dev, GB_FROM_MEMFD);

	return round_down(min_size(gb_ram_supply(is_open(dev, GB_FROM_POOL), from_host),
				   gb_ram_budget_left()),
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
	else if (!dev->sources[source].chosen)
		gb_info("the %s backend failed its self-test (%s), and is left out",
			tiers[source]->name, problem.text);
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

/*
 * CUDA_ERROR_NOT_READY if it is put off. An allocation cannot wait for the end of a capture, so
 * there the lesser test will do. A second chance can wait, and so can the import, which has a
 * fallback.
 */
static CUresult try_source(struct gb_device *dev, enum gb_source source, enum gb_patience patience)
{
	struct gb_backing sample = { .tier = tiers[source],
				     .dev = dev->ordinal,
				     .size = dev->granule };
	CUresult err = gb_selftest_begin(dev, patience);

	if (err == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && source != GB_FROM_IMPORT &&
	    !dev->sources[source].failed)
		return gb_tier_copytest(sample);
	if (err)
		return CUDA_ERROR_NOT_READY;
	err = gb_tier_selftest(sample);
	if (!err && !gb_unhooked)
		gb_move_load(gb_current_context());
	gb_selftest_end();
	return err;
}

static void run_selftest(struct gb_device *dev, enum gb_source source, enum gb_patience patience)
{
	struct gb_source_state *state = &dev->sources[source];
	CUresult err = try_source(dev, source, patience);

	if (err == CUDA_ERROR_NOT_READY)
		return;
	/* A full card says nothing about the backend, and nor does a context that is lost. */
	if ((err == CUDA_ERROR_OUT_OF_MEMORY && !is_sandboxed(source)) ||
	    (err && gb_context_error()))
		return;
	state->works = !err;
	state->failed = err;
	if (!err)
		return;
	if (!state->retry.failures)
		report_failure(dev, source, err);
	state->unfit = gb_tier_is_unfit(err) || is_sandboxed(source);
	gb_retry_failed(&state->retry);
}

static bool passes_selftest(struct gb_device *dev, enum gb_source source, enum gb_patience patience)
{
	const struct gb_source_state *state = &dev->sources[source];

	if (!state->works && !state->failed)
		run_selftest(dev, source, patience);
	return state->works;
}

void gb_backends_retest(struct gb_device *dev)
{
	for (enum gb_source source = 0; source < GB_SOURCES; source++) {
		const struct gb_source_state *state = &dev->sources[source];

		if (!state->failed || state->unfit || !gb_retry_is_due(&state->retry))
			continue;
		run_selftest(dev, source, GB_IF_CONVENIENT);
		if (state->works && state->chosen)
			gb_log(GB_LOG_NOTICE, "the %s backend has now passed its self-test",
			       tiers[source]->name);
	}
}

static bool has_room(enum gb_source source, size_t size)
{
	bool pool = source <= GB_FROM_POOL;

	return size <= gb_ram_supply(pool, !pool) && gb_ram_promise(size);
}

static bool can_supply(struct gb_device *dev, enum gb_source source, size_t size)
{
	return has_room(source, size) && passes_selftest(dev, source, GB_AT_LENGTH);
}

/* A wait at length is made for one backend only, because the next would meet the same GPU. */
static bool first_works(struct gb_device *dev, enum gb_patience patience)
{
	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++) {
		if (!is_open(dev, source))
			continue;
		if (dev->sources[source].works)
			return true;
		if (!has_room(source, dev->granule))
			continue;
		if (passes_selftest(dev, source, patience))
			return true;
		patience = GB_IF_CONVENIENT;
	}
	return false;
}

bool gb_ram_usable(struct gb_device *dev, enum gb_patience patience)
{
	if (!first_works(dev, patience))
		return false;
	/* The others fall back on this one. Its test needs VRAM, and later there may be none. */
	if (!dev->integrated)
		passes_selftest(dev, GB_FROM_DRIVER, GB_IF_CONVENIENT);
	return true;
}

const struct gb_tier *gb_ram_tier(struct gb_device *dev, size_t size)
{
	if (gb_ram_room(dev) < size)
		return NULL;
	for (enum gb_source source = GB_FROM_POOL; source < GB_SOURCES; source++)
		if (is_open(dev, source) && passes_selftest(dev, source, GB_IF_CONVENIENT))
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

static const struct gb_tier *tier_for(enum gb_source source, enum gb_ram_use use)
{
	return source == GB_FROM_ANON && use == GB_RAM_LATE ? &gb_tier_late : tiers[source];
}

static CUresult back_from(struct gb_device *dev, enum gb_source source, struct gb_backing *backing,
			  CUdeviceptr addr, size_t size, enum gb_ram_use use)
{
	if (!is_open(dev, source) || (tiers[source]->registered && use == GB_RAM_UNREGISTERED) ||
	    !can_supply(dev, source, size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	return gb_back(dev, backing, tier_for(source, use), addr, size);
}

/*
 * For --backend auto, anon is only a quicker way to RAM that the others would give as well. So its
 * self-test is not waited for, and no failure of it counts.
 */
static bool back_by_shortcut(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
			     size_t size, enum gb_ram_use use)
{
	return dev->takes_shortcut && use >= GB_RAM_BULK &&
	       (dev->sources[GB_FROM_ANON].works || !gb_any_capture_open()) &&
	       passes_selftest(dev, GB_FROM_ANON, GB_IF_CONVENIENT) &&
	       (use == GB_RAM_LATE ? gb_ram_promise(size) : has_room(GB_FROM_ANON, size)) &&
	       !gb_back(dev, backing, tier_for(GB_FROM_ANON, use), addr, size);
}

static void note_supplier(struct gb_device *dev, const struct gb_tier *tier, enum gb_ram_use use)
{
	if (tier->registered)
		dev->expects_registered = true;
	if (tier == &gb_tier_memfd && is_open(dev, GB_FROM_DRIVER))
		dev->driver_refused = true;
	if (tier != &gb_tier_pool && use != GB_RAM_UNREGISTERED && is_open(dev, GB_FROM_POOL))
		gb_notice_once("the pool is full; going on with the %s backend", tier->name);
}

/* The driver wants its RAM in large blocks. memfd takes any pages, so it can follow a refusal. */
CUresult gb_ram_back(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
		     size_t size, enum gb_ram_use use)
{
	CUresult err = back_from(dev, GB_FROM_POOL, backing, addr, size, use);

	if (err == CUDA_ERROR_OUT_OF_MEMORY && back_by_shortcut(dev, backing, addr, size, use))
		err = CUDA_SUCCESS;
	for (enum gb_source source = GB_FROM_POOL + 1;
	     err == CUDA_ERROR_OUT_OF_MEMORY && source < GB_SOURCES; source++)
		err = back_from(dev, source, backing, addr, size, use);
	if (!err)
		note_supplier(dev, backing->tier, use);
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

bool gb_ram_shared_works(struct gb_device *dev)
{
	if (is_open(dev, GB_FROM_POOL) && can_supply(dev, GB_FROM_POOL, dev->granule))
		return true;
	return gb_options.backend != GB_BACKEND_POOL &&
	       can_supply(dev, GB_FROM_MEMFD, dev->granule);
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

const char *gb_ram_pool_problem(const struct gb_device *dev)
{
	return dev->pool_error ? pool_problem(dev->pool_error) : NULL;
}
