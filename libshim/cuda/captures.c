#include "cuda/captures.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/lock.h"

struct capture {
	struct capture *next;
	CUcontext ctx;
	CUstream stream;
	pthread_t thread; /* tells per-thread streams apart */
	bool graphics;
};

static struct gb_lock captures_lock = GB_LOCK_INIT(GB_RANK_LEAF);
static struct capture *open_captures;
/* If there was no memory to list one, this stays above 0 for good, and nothing moves again. */
static atomic_uint captures;
static atomic_ulong epoch;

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

static void count_one_less(void)
{
	if (!--captures)
		epoch++;
}

void gb_capture_expect(void)
{
	captures++;
}

void gb_capture_began(CUstream stream, bool graphics, CUresult err)
{
	CUcontext ctx = gb_current_context();

	gb_lock(&captures_lock);
	if (err || (graphics && has_graphics_capture(stream))) {
		count_one_less();
	} else {
		struct capture *capture = malloc(sizeof(*capture));

		if (capture) {
			*capture = (struct capture){ open_captures, ctx, stream, pthread_self(),
						     graphics };
			open_captures = capture;
		}
	}
	gb_unlock(&captures_lock);
}

/* One of the first two is NULL. Graphics captures go only if that has been @destroyed. */
static void remove_captures(CUstream stream, CUcontext ctx, bool destroyed)
{
	gb_lock(&captures_lock);
	for (struct capture **link = &open_captures, *capture; (capture = *link);) {
		if ((ctx ? capture->ctx != ctx : !began_on(capture, stream)) ||
		    (capture->graphics && !destroyed)) {
			link = &capture->next;
			continue;
		}
		*link = capture->next;
		free(capture);
		count_one_less();
	}
	gb_unlock(&captures_lock);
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
