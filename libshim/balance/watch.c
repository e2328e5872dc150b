/*
 * A program that is launching settles on its own thread, at a launch, as it does for its own
 * reasons: between launches it may be in a call that the gate does not cover, such as one that
 * instantiates a graph. The watcher moves memory itself only for a program that has gone idle, and
 * then only to give. What is idle has no use for more VRAM.
 */
#include "balance/watch.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "alloc/fixed.h"
#include "balance/rebalance.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "base/thread.h"
#include "budget/mempool.h"
#include "memory/gate.h"
#include "policy/backoff.h"
#include "status/publish.h"

/* Looks without a launch after which a program is idle. */
#define IDLE_LOOKS 3
/* In seconds: the most that a settle waits for the GPU, and that an exit waits for the watcher. */
#define LONGEST_WAIT 8
#define EXIT_WAIT 2
/* How often a capture asks whether the straggler has ended. */
#define POLLS_A_SECOND 100

struct share {
	struct gb_backoff backoff;
	size_t ceiling;
	unsigned int capped; /* looks for which the ceiling still holds */
	uint64_t sized;	     /* the newest region when staging last had the chance to grow */
	bool squeezed; /* at the last look, by something other than the program's allocations */
};

/* Under gb_core_lock. The masks have a bit for each device. */
static struct share shares[GB_MAX_DEVICES];
static bool running;
static atomic_uint wanted;     /* to be settled at the next launch */
static unsigned int owed;      /* of those, to be settled without one too */
static unsigned int releasing; /* of those, for greenboost release */

/* Held for each look and for each settle that one has asked for. It guards the rest. */
static pthread_mutex_t watch_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int idle_looks, resting_looks, wait_seconds = 1;
static bool straggling;
static pthread_t straggler;

static atomic_bool launched, stopping, exiting;
/* Polls that captures may still spend on the straggler, all together. It leaves none. */
static atomic_int polls_left;
/* A profiler's callback can re-enter a hook. */
static _Thread_local unsigned int holds;

static struct timespec after(unsigned int seconds)
{
	struct timespec when;

	clock_gettime(CLOCK_REALTIME, &when);
	when.tv_sec += seconds;
	return when;
}

static void *drain_thread(void *ctx)
{
	CUresult err;

	pthread_setname_np(pthread_self(), GB_THREAD_NAME);
	err = gb_drain_context(ctx);
	polls_left = 0;
	return (void *)(uintptr_t)err;
}

/*
 * This settle comes at a moment that the program did not choose, so work on the GPU may be waiting
 * for a launch that the closed gate keeps out. The driver has no wait with a limit. A thread waits
 * instead, and is left behind if it takes too long.
 */
static CUresult drain_in_time(CUcontext ctx)
{
	struct timespec limit = after(wait_seconds);
	void *result;

	polls_left = LONGEST_WAIT * POLLS_A_SECOND;
	if (gb_spawn(&straggler, drain_thread, ctx)) {
		polls_left = 0;
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	straggling = pthread_timedjoin_np(straggler, &result, &limit);
	return straggling ? CUDA_ERROR_UNKNOWN : (CUresult)(uintptr_t)result;
}

static void try_later(void)
{
	gb_info("the GPU did not come to rest, so nothing has moved yet");
	resting_looks = wait_seconds * GB_LOOKS_A_SECOND;
	wait_seconds = (unsigned int)min_size(2 * (size_t)wait_seconds, LONGEST_WAIT);
}

/* The gate is closed, and no capture is open. */
static void settle(struct gb_device *dev, bool at_launch)
{
	unsigned int bit = 1U << dev->ordinal;
	bool forced = owed & bit && shares[dev->ordinal].squeezed;
	size_t before = dev->vram;

	if (gb_drain(dev, drain_in_time)) {
		try_later();
		return;
	}
	wait_seconds = 1;
	if (owed & bit)
		gb_mempools_trim(dev);
	gb_settle(dev, at_launch, &stopping);
	/* Staging and the cache are sized once kernels are running. */
	if (!at_launch)
		wanted |= bit;
	if (forced && dev->vram < before)
		gb_notice_once(
			"GPU %d was short of free VRAM, which another program or CUDA itself has "
			"taken, so %s was vacated; it will be used again when there is room "
			"(--headroom sets how much stays free)",
			dev->ordinal, GB_SIZE(before - dev->vram));
}

static bool may_settle(void)
{
	return !resting_looks && !straggling && !gb_any_capture_open();
}

static void settle_those(unsigned int devices, bool at_launch)
{
	if (!devices || !may_settle())
		return;
	/* A blocking copy waits for the GPU inside the gate, and so perhaps for a launch too. */
	if (!gb_gate_close_by(after(wait_seconds))) {
		try_later();
		return;
	}
	gb_for_each_device(dev)
		if (devices >> dev->ordinal & 1 && dev->regions && may_settle())
			settle(dev, at_launch);
	gb_gate_open();
}

void gb_watch_launch(void)
{
	/* Read first, so that threads which launch do not pass the cache line between them. */
	if (!launched)
		launched = true;
	/* Never waits: the thread may hold a lock that comes after this one. */
	if (!wanted || gb_any_capture_open() || pthread_mutex_trylock(&watch_lock))
		return;
	if (may_settle() && !stopping) {
		pthread_mutex_lock(&gb_core_lock);
		settle_those(wanted, true);
		pthread_mutex_unlock(&gb_core_lock);
	}
	pthread_mutex_unlock(&watch_lock);
}

void gb_watch_capture(void)
{
	static const struct timespec interval = { .tv_nsec = 1000000000 / POLLS_A_SECOND };

	while (polls_left > 0 && polls_left-- > 0)
		nanosleep(&interval, NULL);
}

static uint64_t newest_region(const struct gb_device *dev)
{
	return dev->regions ? dev->regions->id : 0;
}

/* Not while weights on disk still lack the buffers without which they cannot be read. */
size_t gb_watch_ceiling(struct gb_device *dev)
{
	const struct share *share = &shares[dev->ordinal];

	if (!share->capped ||
	    (newest_region(dev) > share->sized && gb_accel_needs(dev, NULL).required))
		return SIZE_MAX;
	return share->ceiling;
}

static void strike_out(const struct gb_device *dev)
{
	unsigned int others = ~(1U << dev->ordinal);

	wanted &= others;
	owed &= others;
	releasing &= others;
}

void gb_watch_settled(const struct gb_device *dev, bool grown)
{
	if (grown)
		shares[dev->ordinal].sized = newest_region(dev);
	gb_backoff_rebalanced(&shares[dev->ordinal].backoff, dev->vram, dev->budget);
	strike_out(dev);
}

/* Moving memory out of an integrated GPU would free none: it is all the same RAM. */
static bool can_give(const struct gb_device *dev)
{
	return dev->regions && !dev->integrated;
}

/* Leaves the device's own budget alone. False if the context has been lost. */
static bool budget_now(struct gb_device *dev, size_t *budget)
{
	size_t avail, total;
	CUresult err = gb_cu.cuCtxPushCurrent_v2(dev->regions->ctx);

	if (err)
		return false;
	err = gb_cu.cuMemGetInfo_v2(&avail, &total);
	gb_pop_context();
	if (!err)
		*budget = min_size(sub_floor(dev->vram + avail, dev->headroom),
				   min_size(gb_options.vram, gb_watch_ceiling(dev)));
	return !err;
}

static void look_at(struct gb_device *dev)
{
	struct share *share = &shares[dev->ordinal];
	unsigned int bit = 1U << dev->ordinal;
	enum gb_reaction step;
	size_t budget;

	if (share->capped && !(releasing & bit))
		share->capped--;
	if (!can_give(dev) || !budget_now(dev, &budget)) {
		share->capped = 0;
		strike_out(dev);
		return;
	}
	/* The program's own allocations can pass the budget too, but they do not lower it. */
	share->squeezed = !share->capped && budget < max_size(dev->budget, share->backoff.settled);
	step = gb_backoff_look(&share->backoff, dev->vram, budget, dev->slack);
	if (step == GB_GIVE || releasing & bit) {
		owed |= bit;
		wanted |= bit;
		return;
	}
	owed &= ~bit;
	if (step == GB_GROW && gb_has_spilled())
		wanted |= bit;
}

static void begin_release(struct gb_wish asked)
{
	gb_for_each_device(dev) {
		struct share *share = &shares[dev->ordinal];
		size_t part = min_size(asked.bytes, gb_movable_vram(dev));

		if (!can_give(dev) || !part)
			continue;
		/* A settle leaves the reserve empty. */
		share->ceiling = dev->vram - part + dev->slack;
		share->capped = 1 + asked.seconds * GB_LOOKS_A_SECOND;
		releasing |= 1U << dev->ordinal;
		asked.bytes -= part;
	}
}

/* False if there is nothing left to watch. */
static bool look(void)
{
	struct gb_wish asked;
	bool needed = gb_has_spilled();

	idle_looks = atomic_exchange(&launched, false) ? 0 : idle_looks + (idle_looks < IDLE_LOOKS);
	straggling = straggling && pthread_tryjoin_np(straggler, NULL);
	resting_looks -= resting_looks > 0;

	if (gb_release_take(&asked))
		begin_release(asked);
	gb_for_each_device(dev) {
		look_at(dev);
		needed |= dev->regions != NULL;
	}
	if (idle_looks == IDLE_LOOKS)
		settle_those(owed, false);
	gb_publish_look();
	if (!releasing)
		gb_release_answer();
	return needed;
}

static void *watch(void *unused)
{
	static const struct timespec interval = { .tv_nsec = 1000000000 / GB_LOOKS_A_SECOND };
	bool again = true;

	(void)unused;
	pthread_setname_np(pthread_self(), GB_THREAD_NAME);
	while (again) {
		nanosleep(&interval, NULL);
		pthread_mutex_lock(&watch_lock);
		again = !stopping;
		if (again) {
			/* Or a query could break a capture that another thread has open. */
			gb_relax_capture_mode();
			pthread_mutex_lock(&gb_core_lock);
			again = running = look();
			pthread_mutex_unlock(&gb_core_lock);
		}
		pthread_mutex_unlock(&watch_lock);
	}
	return NULL;
}

/*
 * Registered after the driver's and the runtime's handlers, so it runs before them. The wait has a
 * limit because exit() may come from a signal handler, on a thread that the watcher is waiting for.
 */
static void stop(void)
{
	struct timespec limit = after(EXIT_WAIT);

	stopping = exiting = true;
	if (!gb_devices_inherited && !pthread_mutex_timedlock(&watch_lock, &limit))
		pthread_mutex_unlock(&watch_lock);
}

static void prepare(void)
{
	struct timespec now = after(0);

	for (size_t i = 0; i < ARRAY_SIZE(shares); i++)
		shares[i].backoff.seed = (unsigned int)(now.tv_nsec ^ getpid());
	stopping = atexit(stop);
}

void gb_watch_start(const struct gb_device *dev)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_t thread;
	int err;

	/* Without the hooks, launches do not pass the gate. */
	if (running || gb_unhooked || (!dev->regions && !gb_has_spilled()))
		return;
	pthread_once(&once, prepare);
	if (stopping)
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

bool gb_watch_exiting(void)
{
	return exiting;
}

void gb_watch_hold(void)
{
	if (holds++)
		return;
	pthread_mutex_lock(&watch_lock);
	if (straggling)
		pthread_join(straggler, NULL);
	straggling = false;
}

void gb_watch_resume(void)
{
	if (!--holds)
		pthread_mutex_unlock(&watch_lock);
}
