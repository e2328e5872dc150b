#include "cuda/captures.h"

#include <stdatomic.h>

#include "base/lock.h"

/*
 * The list takes no memory from the heap, because a capture that is missing from it stops all
 * moves.
 */
#define MOST_LISTED 1024

struct capture {
	CUcontext ctx;
	struct gb_named_stream stream;
	bool graphics;
};

static struct gb_lock captures_lock = GB_LOCK_INIT(GB_RANK_LEAF);
static struct capture open_captures[MOST_LISTED];
/* Of those beyond the list, only the number is known. */
static size_t listed, unlisted;
static atomic_uint captures;
static atomic_ulong epoch;

static bool has_graphics_capture(CUstream stream)
{
	for (size_t i = 0; i < listed; i++)
		if (open_captures[i].graphics && gb_is_stream(open_captures[i].stream, stream))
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
	if (err || (graphics && has_graphics_capture(stream)))
		count_one_less();
	else if (listed < MOST_LISTED)
		open_captures[listed++] = (struct capture){ ctx, gb_name_stream(stream), graphics };
	else
		unlisted += !graphics;
	gb_unlock(&captures_lock);
}

/* One of the first two is NULL. Graphics captures go only if that has been @destroyed. */
static void remove_captures(CUstream stream, CUcontext ctx, bool destroyed)
{
	size_t before;

	gb_lock(&captures_lock);
	before = listed;
	for (size_t i = listed; i--;) {
		struct capture *capture = &open_captures[i];

		if ((ctx ? capture->ctx == ctx : gb_is_stream(capture->stream, stream)) &&
		    (destroyed || !capture->graphics)) {
			*capture = open_captures[--listed];
			count_one_less();
		}
	}
	if (!destroyed && listed == before && unlisted) {
		unlisted--;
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
