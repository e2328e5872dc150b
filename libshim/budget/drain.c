/*
 * The driver has no wait with a limit. So a thread waits in the caller's place, and is left behind
 * as the device's straggler if it takes too long. While there is a straggler the GPU has not come
 * to rest, and a wait that is only convenient is refused without waiting.
 */
#include "budget/drain.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "budget/gate.h"
#include "cuda/captures.h"
#include "cuda/contexts.h"

/* In seconds. A brief wait doubles each time that it runs out, so a slow GPU is caught at last. */
#define SHORTEST_WAIT 2
#define LONGEST_WAIT 8
#define WAIT_AT_LENGTH 30
/* In milliseconds. */
#define GLANCE 20
#define BEFORE_PASTIME 1
/* Waits are counted by a hash of their context. */
#define WAIT_COUNTS 61
#define POLLS_A_SECOND 100

/* One device's. The atomics are written under gb_core_lock or by its thread, and read anywhere. */
struct waiter {
	sem_t done; /* posted by the thread, once it has set @result */
	CUresult result;
	bool unseen;	      /* a thread has been started, and its post has not been taken */
	unsigned int seconds; /* of the last brief wait if that ran out, and otherwise 0 */
	atomic_bool waiting;
	atomic_bool abandoned;	      /* so it goes on to no further context */
	_Atomic CUcontext inside;     /* the one that it is waiting for */
	_Atomic uint64_t rests_until; /* by gb_now() */
};

/* Owned by the thread that carries it out. */
struct drain {
	struct waiter *waiter;
	size_t count;
	size_t needed; /* the first so many, without which the memory is of no use */
	CUcontext contexts[];
};

static struct waiter waiters[GB_MAX_DEVICES];
/* Waits for a whole context, and the polls that captures may still spend on them, all together. */
static atomic_int waits[WAIT_COUNTS], polls_left;
/* It rises only under gb_core_lock. */
static atomic_int suspensions;
/* Contexts that have been destroyed, and that a device may still count among its users. */
static atomic_int unforgotten;
static const struct timespec poll_interval = { .tv_nsec = 1000000000 / POLLS_A_SECOND };

__attribute__((constructor)) static void prepare_waiters(void)
{
	for (struct waiter *waiter = waiters; waiter < waiters + GB_MAX_DEVICES; waiter++)
		sem_init(&waiter->done, 0, 0);
}

static atomic_int *waits_for(CUcontext ctx)
{
	return &waits[(uintptr_t)ctx % WAIT_COUNTS];
}

/*
 * Waits for the current context, which is @ctx, or only records its work in @event. Either would
 * break a capture. That is counted before it looks at @waits, so one of the two sees the other.
 */
static CUresult unless_capturing(CUcontext ctx, CUevent event)
{
	CUresult err = CUDA_SUCCESS;

	polls_left = LONGEST_WAIT * POLLS_A_SECOND;
	++*waits_for(ctx);
	if (!gb_any_capture_open())
		err = event ? gb_cu.cuCtxRecordEvent(ctx, event) : gb_cu.cuCtxSynchronize();
	--*waits_for(ctx);
	return err;
}

/* A capture can begin during this wait. False if it has failed, or the driver is older than 555. */
static bool waits_by_event(CUcontext ctx)
{
	CUstreamCaptureMode mode;
	CUevent event;
	bool waited;

	if (!gb_cu.cuCtxRecordEvent || gb_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
		return false;
	mode = gb_relax_capture_mode();
	waited = !unless_capturing(ctx, event) && !gb_cu.cuEventSynchronize(event);
	gb_restore_capture_mode(mode);
	gb_cu.cuEventDestroy_v2(event);
	return waited;
}

/*
 * Memory is unmapped on a @waiter's word. So unless that has been left behind, it then waits for
 * the context itself, which is at rest by now.
 */
static CUresult wait_for(CUcontext ctx, const struct waiter *waiter)
{
	CUresult err = gb_cu.cuCtxPushCurrent_v2(ctx);

	if (err)
		return err;
	if (!waits_by_event(ctx) || (waiter && !waiter->abandoned))
		err = unless_capturing(ctx, NULL);
	gb_pop_context();
	return err;
}

CUresult gb_wait_as_cuda_would(CUcontext ctx)
{
	return wait_for(ctx, NULL);
}

void gb_let_waits_end(void)
{
	const atomic_int *count = waits_for(gb_current_context());

	while (*count && polls_left > 0 && polls_left-- > 0)
		nanosleep(&poll_interval, NULL);
}

static void add_context(struct drain *drain, CUcontext ctx)
{
	for (size_t i = 0; i < drain->count; i++)
		if (drain->contexts[i] == ctx)
			return;
	if (ctx)
		drain->contexts[drain->count++] = ctx;
}

/*
 * Any context can be using a region: a kernel reaches all that is on its GPU, and a copy from
 * another GPU needs no peer access.
 */
static struct drain *new_drain(const struct gb_device *dev)
{
	size_t most = dev->user_count + 1 + (size_t)2 * GB_MAX_DEVICES + GB_MAX_CONTEXTS;
	struct drain *drain = calloc(1, sizeof(*drain) + most * sizeof(CUcontext));
	CUdevice current;

	if (!drain)
		return NULL;
	drain->waiter = &waiters[dev->ordinal];
	for (size_t i = 0; i < dev->user_count; i++)
		add_context(drain, dev->users[i].ctx);
	if (!gb_cu.cuCtxGetDevice(&current) && current == dev->ordinal)
		add_context(drain, gb_current_context());
	drain->needed = drain->count;
	if (!dev->user_count)
		return drain;
	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES; ordinal++) {
		add_context(drain, dev->peers[ordinal]);
		add_context(drain, gb_active_primary(ordinal));
	}
	for (size_t i = 0; i < GB_MAX_CONTEXTS; i++)
		add_context(drain, gb_context_at(i));
	return drain;
}

static void *run_drain(void *data)
{
	struct drain *drain = data;
	struct waiter *waiter = drain->waiter;
	CUresult err = CUDA_SUCCESS;

	for (size_t i = 0; !err && i < drain->count; i++) {
		waiter->inside = drain->contexts[i];
		if (!waiter->abandoned)
			err = wait_for(drain->contexts[i], waiter);
		/* A context that has faulted runs nothing more. */
		if (i >= drain->needed)
			err = CUDA_SUCCESS;
	}
	waiter->inside = NULL;
	free(drain);
	waiter->result = err;
	waiter->waiting = false;
	sem_post(&waiter->done);
	return NULL;
}

static bool ends_by(struct waiter *waiter, struct timespec limit)
{
	while (waiter->unseen && sem_timedwait(&waiter->done, &limit))
		if (errno != EINTR)
			return false;
	waiter->unseen = false;
	return true;
}

void gb_drains_suspend(void)
{
	gb_assert_held(GB_RANK_CORE);
	suspensions++;
}

void gb_drains_resume(bool ended)
{
	unforgotten += ended;
	suspensions--;
}

void gb_drains_forgotten(void)
{
	unforgotten--;
}

static bool has_ended(CUcontext ctx)
{
	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES; ordinal++)
		if (gb_active_primary(ordinal) == ctx)
			return false;
	return ctx && !gb_context_is_listed(ctx);
}

/* Whoever is to forget it needs gb_core_lock, so the caller cannot wait for that. */
static bool knows_an_ended_context(const struct gb_device *dev)
{
	for (size_t i = 0; unforgotten && i < dev->user_count; i++)
		if (has_ended(dev->users[i].ctx))
			return true;
	for (size_t i = 0; unforgotten && i < GB_MAX_DEVICES; i++)
		if (has_ended(dev->peers[i]))
			return true;
	return false;
}

static bool resumes_by(struct timespec limit)
{
	while (suspensions) {
		struct timespec now = gb_from_now(0);

		if (now.tv_sec == limit.tv_sec ? now.tv_nsec >= limit.tv_nsec :
						 now.tv_sec > limit.tv_sec)
			return false;
		nanosleep(&poll_interval, NULL);
	}
	return true;
}

static CUresult drain_by(const struct gb_device *dev, struct timespec limit,
			 struct gb_pastime *pastime)
{
	struct waiter *waiter = &waiters[dev->ordinal];
	struct drain *drain;
	pthread_t thread;

	/* More work may have been queued since a straggler began, so its result is of no use. */
	if (!ends_by(waiter, limit) ||
	    (dev->user_count && (!resumes_by(limit) || knows_an_ended_context(dev))))
		return CUDA_ERROR_NOT_READY;
	drain = new_drain(dev);
	if (!drain)
		return CUDA_ERROR_OUT_OF_MEMORY;
	waiter->waiting = waiter->unseen = true;
	waiter->abandoned = false;
	/* A process that can have no more threads would otherwise never get its memory back. */
	if (gb_spawn(&thread, run_drain, drain))
		run_drain(drain);
	else
		pthread_detach(thread);
	if (pastime && !ends_by(waiter, gb_from_now(BEFORE_PASTIME)))
		while (waiter->waiting && pastime->step(pastime))
			;
	if (ends_by(waiter, limit))
		return waiter->result;
	waiter->abandoned = true;
	return CUDA_ERROR_NOT_READY;
}

bool gb_may_wait(CUdevice ordinal, enum gb_patience patience)
{
	const struct waiter *waiter = &waiters[ordinal];

	return patience != GB_IF_CONVENIENT ||
	       (!waiter->waiting && gb_now() >= waiter->rests_until);
}

static unsigned int brief_seconds(const struct waiter *waiter)
{
	return (unsigned int)clamp_size(2 * (size_t)waiter->seconds, SHORTEST_WAIT, LONGEST_WAIT);
}

static struct timespec wait_limit(const struct gb_device *dev, enum gb_patience patience)
{
	if (patience == GB_AT_A_GLANCE)
		return gb_from_now(GLANCE);
	return gb_from_now((uint64_t)GB_SECOND * (patience == GB_AT_LENGTH ?
							  WAIT_AT_LENGTH :
							  brief_seconds(&waiters[dev->ordinal])));
}

static void wait_ran_out(const struct gb_device *dev, enum gb_patience patience)
{
	struct waiter *waiter = &waiters[dev->ordinal];

	if (patience == GB_AT_A_GLANCE)
		return;
	gb_info("GPU %d did not come to rest, so what needs that is put off", dev->ordinal);
	waiter->seconds = brief_seconds(waiter);
	waiter->rests_until = gb_now() + (uint64_t)waiter->seconds * GB_SECOND;
}

static CUresult drain_gpu(const struct gb_device *dev, enum gb_patience patience,
			  struct gb_pastime *pastime)
{
	struct waiter *waiter = &waiters[dev->ordinal];
	CUresult err = drain_by(dev, wait_limit(dev, patience), pastime);

	if (err == CUDA_ERROR_NOT_READY)
		wait_ran_out(dev, patience);
	else
		waiter->rests_until = waiter->seconds = 0;
	return err;
}

CUresult gb_drain(const struct gb_device *dev, enum gb_patience patience,
		  struct gb_pastime *pastime)
{
	CUresult err;

	gb_assert_held(GB_RANK_CORE);
	if (gb_any_capture_open())
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (!gb_may_wait(dev->ordinal, patience))
		return CUDA_ERROR_NOT_READY;
	if (gb_gate_is_held()) {
		gb_gate_enter();
	} else if (!gb_gate_close(wait_limit(dev, patience))) {
		wait_ran_out(dev, patience);
		return CUDA_ERROR_NOT_READY;
	}
	/* A capture may have begun while the gate was closing. From here on, none can. */
	err = gb_any_capture_open() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED :
				      drain_gpu(dev, patience, pastime);
	if (err)
		gb_gate_open();
	return err;
}

CUresult gb_selftest_begin(const struct gb_device *dev, enum gb_patience patience)
{
	if (!gb_unhooked)
		return gb_drain(dev, patience, NULL);
	gb_gate_enter();
	return CUDA_SUCCESS;
}

void gb_selftest_end(void)
{
	gb_gate_leave();
}

void gb_await_straggler(CUcontext ctx)
{
	for (const struct waiter *waiter = waiters; waiter < waiters + GB_MAX_DEVICES; waiter++)
		while (ctx && waiter->inside == ctx)
			nanosleep(&poll_interval, NULL);
}
