#include "memory/gate.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Prefers the writer: threads that launch back to back would otherwise starve a move. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
/* A hook can be re-entered, by a profiler's callback for one, and this lock does not nest. */
static _Thread_local unsigned int depth;

struct capture {
	struct capture *next;
	CUcontext ctx;
	CUstream stream;
	pthread_t thread; /* tells per-thread streams apart */
	bool graphics;
};

static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *open_captures;
/* If there was no memory to list one, this stays above 0 for good, and nothing moves again. */
static atomic_uint captures;
static atomic_ulong epoch;

void gb_gate_enter(void)
{
	if (!depth++)
		pthread_rwlock_rdlock(&gate);
}

void gb_gate_leave(void)
{
	if (!--depth)
		pthread_rwlock_unlock(&gate);
}

void gb_gate_close(void)
{
	pthread_rwlock_wrlock(&gate);
	depth++;
}

bool gb_gate_close_by(struct timespec limit)
{
	if (pthread_rwlock_timedwrlock(&gate, &limit))
		return false;
	depth++;
	return true;
}

void gb_gate_open(void)
{
	gb_gate_leave();
}

static bool began_on(const struct capture *capture, CUstream stream)
{
	return capture->stream == stream &&
	       (stream != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

static bool has_graphics_capture(CUstream stream)
{
	for (const struct capture *capture = open_captures; capture; capture = capture->next)
		if (capture->graphics && began_on(capture, stream))
			return true;
	return false;
}

static void add_capture(CUstream stream, bool graphics)
{
	CUcontext ctx = gb_current_context();

	pthread_mutex_lock(&captures_lock);
	if (!graphics || !has_graphics_capture(stream)) {
		struct capture *capture = malloc(sizeof(*capture));

		if (capture) {
			*capture = (struct capture){ open_captures, ctx, stream, pthread_self(),
						     graphics };
			open_captures = capture;
		}
		captures++;
	}
	pthread_mutex_unlock(&captures_lock);
}

void gb_capture_began(CUstream stream)
{
	add_capture(stream, false);
}

void gb_graphics_capture_began(CUstream stream)
{
	add_capture(stream, true);
}

/* One of the first two is NULL. Graphics captures go only if that has been @destroyed. */
static void remove_captures(CUstream stream, CUcontext ctx, bool destroyed)
{
	pthread_mutex_lock(&captures_lock);
	for (struct capture **link = &open_captures, *capture; (capture = *link);) {
		if ((ctx ? capture->ctx != ctx : !began_on(capture, stream)) ||
		    (capture->graphics && !destroyed)) {
			link = &capture->next;
			continue;
		}
		*link = capture->next;
		free(capture);
		if (!--captures)
			epoch++;
	}
	pthread_mutex_unlock(&captures_lock);
}

void gb_capture_ended(CUstream stream)
{
	remove_captures(stream, NULL, false);
}

void gb_stream_destroyed(CUstream stream)
{
	remove_captures(stream, NULL, true);
}

void gb_captures_lost(CUcontext ctx)
{
	remove_captures(NULL, ctx, true);
}

bool gb_any_capture_open(void)
{
	return captures;
}

unsigned long gb_capture_epoch(void)
{
	return epoch;
}
