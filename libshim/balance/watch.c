/*
 * The watcher moves memory itself only for a program that has gone idle, and then only to give.
 * What is idle has no use for more VRAM. Each look holds gb_core_lock.
 */
#include "balance/watch.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "balance/rebalance.h"
#include "balance/state.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/thread.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/shrinker.h"
#include "budget/spares.h"
#include "memory/late.h"
#include "status/publish.h"

/* Looks without a launch after which a program is idle. */
#define IDLE_LOOKS 3
/* Looks for which RAM has to stay free before the cache of the disk grows into it. */
#define CALM_LOOKS (3 * GB_LOOKS_A_SECOND)
/* It grows by no less than this fraction, because that takes a pause. */
#define LEAST_GROWTH 32
/* The most seconds that an exit waits for the watcher. */
#define EXIT_WAIT 2

static bool running;
static unsigned int idle_looks;

/* Moving memory out of an integrated GPU would free none: it is all the same RAM. */
static bool can_give(const struct gb_device *dev)
{
	return !LIST_EMPTY(&dev->regions) && !dev->integrated;
}

/* This leaves the device's own budget alone. False if the context has been lost. */
static bool budget_now(struct gb_device *dev, size_t *budget)
{
	size_t avail, total;
	CUresult err = gb_region_enter(LIST_FIRST(&dev->regions));

	if (err)
		return false;
	err = gb_cu.cuMemGetInfo_v2(&avail, &total);
	gb_pop_context();
	if (!err)
		*budget = min_size(sub_floor(dev->vram + avail, dev->headroom),
				   min_size(gb_options.vram, gb_ceiling(dev)));
	return !err;
}

static enum gb_reaction react(struct gb_device *dev, struct gb_balance *balance)
{
	enum gb_reaction reaction;
	size_t budget;

	if (balance->capped && !balance->releasing)
		balance->capped--;
	if (!can_give(dev) || !budget_now(dev, &budget)) {
		balance->capped = 0;
		balance->releasing = balance->squeezed = false;
		return GB_STAY;
	}
	reaction = gb_backoff_look(&balance->backoff, dev->vram, budget, dev->slack);
	/* The program's own allocations can pass the budget too, but they do not lower it. */
	balance->squeezed = reaction == GB_GIVE && !balance->capped &&
			    budget < max_size(dev->budget, balance->backoff.planned);
	return balance->releasing ? GB_GIVE : reaction;
}

/*
 * The cache of the disk follows the machine's free RAM. If it fails to grow, it is not asked twice.
 */
static enum gb_reaction react_to_ram(struct gb_device *dev, struct gb_balance *balance)
{
	struct gb_demand cache = gb_demand_of(dev, GB_CACHE_RAM, NULL);
	size_t step = min_size(cache.wanted, max_size(cache.yielding / LEAST_GROWTH, dev->extent));
	size_t ceiling = gb_cache_ceiling(cache, false);
	bool has_room = step && cache.yielding + step <= ceiling && step <= gb_ram_room(dev);

	balance->ram_calm = has_room ? balance->ram_calm + 1 : 0;
	if (cache.yielding > ceiling && cache.yielding > gb_cache_ceiling(cache, true))
		return GB_GIVE;
	return balance->ram_calm == CALM_LOOKS ? GB_GROW : GB_STAY;
}

static void look_at(struct gb_device *dev)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];
	enum gb_reaction reaction = react(dev, balance), to_ram = react_to_ram(dev, balance);

	gb_spares_age(dev);
	gb_set_urgent(dev, reaction == GB_GIVE || to_ram == GB_GIVE || dev->garbage);
	if ((reaction == GB_GROW && gb_has_spilled()) || to_ram == GB_GROW)
		gb_rebalance_soon(dev);
	if (balance->state == GB_URGENT && idle_looks == IDLE_LOOKS)
		gb_rebalance(dev, false, GB_IF_CONVENIENT);
}

static void begin_release(struct gb_wish asked)
{
	gb_for_each_device(dev) {
		struct gb_balance *balance = &gb_balances[dev->ordinal];
		size_t part = min_size(asked.bytes, gb_movable_vram(dev));

		if (!can_give(dev) || !part)
			continue;
		balance->ceiling = dev->vram - part +
				   gb_slack_left(dev, gb_demand_of(dev, GB_CACHE_VRAM, NULL));
		balance->capped = 1 + asked.seconds * GB_LOOKS_A_SECOND;
		balance->releasing = true;
		asked.bytes -= part;
	}
}

static bool needs_watching(const struct gb_device *dev)
{
	return !LIST_EMPTY(&dev->regions) || dev->garbage || gb_has_spilled();
}

/* False if there is nothing left to watch. */
static bool look(void)
{
	bool needed = false, releasing = false;
	struct gb_wish asked;

	idle_looks =
		atomic_exchange(&gb_launched, false) ? 0 : idle_looks + (idle_looks < IDLE_LOOKS);
	if (gb_release_take(&asked))
		begin_release(asked);
	gb_late_collect();
	gb_for_each_device(dev) {
		look_at(dev);
		needed |= needs_watching(dev);
		releasing |= gb_balances[dev->ordinal].releasing;
	}
	gb_publish_look();
	if (!releasing)
		gb_release_answer();
	return needed;
}

static void *watch(void *unused)
{
	static const struct timespec interval = { .tv_nsec = 1000000000 / GB_LOOKS_A_SECOND };
	bool again = true;

	pthread_setname_np(pthread_self(), GB_THREAD_NAME);
	while (again) {
		nanosleep(&interval, NULL);
		gb_lock(&gb_core_lock);
		again = !gb_exiting;
		if (again && !gb_contexts_ending) {
			/* Otherwise a query could break a capture that another thread has open. */
			gb_relax_capture_mode();
			again = running = look();
		}
		gb_unlock(&gb_core_lock);
	}
	return unused;
}

/*
 * This is registered after the driver's and the runtime's handlers, so it runs before them. The
 * wait has a limit because exit() may come from a signal handler, on a thread that holds the lock.
 */
static void stop(void)
{
	struct timespec limit = gb_from_now(EXIT_WAIT * GB_SECOND);

	gb_exiting = true;
	if (!gb_devices_inherited && !pthread_mutex_timedlock(&gb_core_lock.mutex, &limit))
		pthread_mutex_unlock(&gb_core_lock.mutex);
}

/* False if the thread could not be stopped at exit, and so must not start. */
static bool prepare(void)
{
	static bool prepared;

	if (prepared)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(gb_balances); i++)
		gb_balances[i].backoff.seed = (unsigned int)(gb_from_now(0).tv_nsec ^ getpid());
	prepared = !atexit(stop);
	return prepared;
}

void gb_watch_start(const struct gb_device *dev)
{
	pthread_t thread;
	int err;

	/* Without the hooks, launches do not pass the gate. */
	if (running || gb_unhooked || gb_exiting || !needs_watching(dev) || !prepare())
		return;
	err = gb_spawn(&thread, watch, NULL);
	running = !err;
	if (running)
		pthread_detach(thread);
	else
		gb_notice_once("cannot start a thread (%s), so VRAM will not be given back to "
			       "other programs",
			       strerror(err));
}
