/*
 * A graph can be launched at any time and on any stream, so it has a ring to itself. Nothing can
 * make way for one during a capture, which therefore takes over the ring that its warm-up has used.
 */
#include "accel/streaming.h"

#include <stdlib.h>

#include "accel/ring.h"
#include "balance/holdings.h"
#include "balance/reserve.h"
#include "base/log.h"
#include "base/stats.h"
#include "budget/budget.h"
#include "cuda/captures.h"
#include "policy/sizes.h"

/* For each GPU: one outside graphs, and the rest for them. Further graphs read in place. */
#define RINGS 4
/* How long another stream has to finish with a ring, in milliseconds. */
#define MOMENT 200
/* After so many products with nothing to copy, no copy is expected soon. */
#define MOST_PASSED 256
#define NOT_KNOWN UINT64_MAX

enum owner {
	NOBODY,
	EAGER,
	CAPTURE,
	GRAPH,
	GONE, /* the graph has; a thread of the driver's sets this */
};

struct gb_streamer {
	_Atomic enum owner owner;
	CUcontext ctx; /* NULL for that of a graph which has outlived it */
	struct gb_ring ring;
	struct gb_named_stream stream;
	cuuint64_t capture;
	uint64_t waited; /* for the last reader, in milliseconds */
	size_t passed;	 /* products since the last that had a copy */
	size_t refused;	 /* a size that it could not grow to, or 0 */
	struct streamers *all;

	/* For the counts: the spilled bytes that its capture has copied, and what replays them. */
	atomic_size_t replayed;
	_Atomic CUgraphExec exec;
};

/* One GPU's. @lock is held for the whole of a product. */
static struct streamers {
	struct gb_lock lock;
	struct gb_streamer list[RINGS];
	_Atomic cuuint64_t allowed; /* the latest capture that may be given copies */
} all[GB_MAX_DEVICES];

#define for_each_streamer(streamer, own)                                                   \
	for (struct gb_streamer *streamer = (own)->list; (streamer) < (own)->list + RINGS; \
	     (streamer)++)

/* A ring that no later product will use, though one that is queued may still read it. */
struct retired {
	struct gb_garbage garbage;
	struct gb_ring ring;
};

__attribute__((constructor)) static void prepare_locks(void)
{
	for (struct streamers *own = all; own < all + GB_MAX_DEVICES; own++)
		own->lock = (struct gb_lock)GB_LOCK_INIT(GB_RANK_OPERANDS);
}

static void close_ring(struct gb_ring *ring, bool alive)
{
	if (ring->buffer.dev)
		ring->buffer.dev->native -= ring->buffer.size;
	gb_ring_close(ring, alive);
}

static void release(struct gb_garbage *garbage, bool alive)
{
	struct retired *retired = container_of(garbage, struct retired, garbage);

	close_ring(&retired->ring, alive);
	free(retired);
}

static void clear(struct gb_streamer *streamer)
{
	streamer->ring = (struct gb_ring){ 0 };
	streamer->ctx = NULL;
	streamer->refused = 0;
	streamer->replayed = 0;
	streamer->exec = NULL;
	gb_paging_followers--;
}

static void retire(struct gb_streamer *streamer)
{
	struct retired *retired = streamer->ctx ? malloc(sizeof(*retired)) : NULL;
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (retired) {
		*retired = (struct retired){ { .ctx = streamer->ctx, .release = release },
					     streamer->ring };
		gb_lock(&gb_core_lock);
		err = gb_discard(&gb_devices[streamer->all - all], &retired->garbage, NULL,
				 GB_IF_CONVENIENT);
		gb_unlock(&gb_core_lock);
	}
	if (err)
		free(retired);
	else
		clear(streamer);
	if (!streamer->ctx)
		streamer->owner = NOBODY;
}

/* PyTorch empties its cache before a capture, so what has spilled may fit for a moment. */
static bool has_unloaded(void)
{
	return !gb_has_spilled() && gb_accounts.vram.now < gb_accounts.vram.peak / 2;
}

/*
 * A capture that has failed, or has lost its stream, can no longer be identified. One that succeeds
 * hands its ring to the graph while it is still open, so the owners are read second.
 */
static void retire_unused(struct streamers *own)
{
	bool capturing = gb_any_capture_open();

	for_each_streamer(streamer, own)
		if (streamer->owner == GONE || (streamer->owner == CAPTURE && !capturing) ||
		    (streamer->owner == EAGER && (streamer->ring.broken || has_unloaded())))
			retire(streamer);
}

static struct gb_streamer *find(struct streamers *own, enum owner owner, cuuint64_t capture)
{
	for_each_streamer(streamer, own)
		if (streamer->owner == owner && (owner != CAPTURE || streamer->capture == capture))
			return streamer;
	return NULL;
}

static struct gb_streamer *start(struct streamers *own, CUstream stream)
{
	struct gb_streamer *streamer = find(own, NOBODY, 0);

	if (!streamer)
		return NULL;
	if (gb_ring_open(&streamer->ring)) {
		gb_ring_close(&streamer->ring, true);
		return NULL;
	}
	streamer->all = own;
	streamer->ctx = gb_current_context();
	streamer->stream = gb_name_stream(stream);
	streamer->owner = EAGER;
	gb_paging_followers++;
	return streamer;
}

/* Colder memory makes way. The buffer cannot move, so it counts as native. */
static void grow(struct gb_streamer *streamer, size_t copy)
{
	struct gb_arena *buffer = &streamer->ring.buffer;
	size_t before = buffer->size, size;
	struct gb_device *dev;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	size = dev ? round_up(gb_ring_size(dev->budget, copy), dev->granule) : 0;
	if (size > before) {
		struct gb_need need = { .place = GB_VRAM, .size = size - before, .optional = true };

		if (gb_reserve(dev, need))
			gb_arena_grow(buffer, dev, size);
		dev->native += buffer->size - before;
		gb_holdings_changed(dev);
	}
	gb_unlock(&gb_core_lock);
	/* Room that was lacking only for want of a pause is asked for again. */
	if (buffer->size < gb_ring_size(SIZE_MAX, copy) && !gb_any_capture_open() &&
	    gb_may_wait((CUdevice)(streamer->all - all), GB_IF_CONVENIENT))
		streamer->refused = max_size(streamer->refused, copy);
}

/*
 * The last reader's stream may be waiting for a host that waits for @stream, which therefore must
 * not be queued behind it. The host waits instead, and for each reader only so long in all.
 */
static bool hand_over(struct gb_streamer *streamer, CUstream stream)
{
	uint64_t left = sub_floor(MOMENT, streamer->waited);

	streamer->waited += left;
	if (!gb_ring_vacate(&streamer->ring, left))
		return false;
	streamer->stream = gb_name_stream(stream);
	return true;
}

/* 0 outside a capture. */
static cuuint64_t capture_of(CUstream stream)
{
	CUstreamCaptureStatus status = 0;
	cuuint64_t id = 0;

	if (gb_any_capture_open() && gb_cu.cuStreamGetCaptureInfo(stream, &status, &id))
		return NOT_KNOWN;
	return !status ? 0 : id ? id : NOT_KNOWN;
}

static size_t graph_rings(const struct streamers *own)
{
	size_t count = 0;

	for (size_t i = 0; i < RINGS; i++)
		count += own->list[i].owner > EAGER;
	return count;
}

static struct gb_streamer *choose(struct streamers *own, CUstream stream, cuuint64_t capture)
{
	struct gb_streamer *streamer = capture ? find(own, CAPTURE, capture) : NULL;

	if (streamer)
		return gb_is_stream(streamer->stream, stream) ? streamer : NULL;
	if (capture && (capture != own->allowed || graph_rings(own) == RINGS - 1))
		return NULL;
	streamer = find(own, EAGER, 0);
	if (!streamer && !gb_any_capture_open())
		streamer = start(own, stream);
	if (!streamer || streamer->ctx != gb_current_context() || streamer->ring.broken ||
	    ((capture || !gb_is_stream(streamer->stream, stream)) && !hand_over(streamer, stream)))
		return NULL;
	streamer->capture = capture;
	streamer->owner = capture ? CAPTURE : EAGER;
	return streamer;
}

static bool wants_copy(const struct gb_operand *input)
{
	return input->range.size >= GB_SMALLEST_TENSOR && input->access == GB_ACCESS_INPUT &&
	       (input->outside || (input->may_spill && input->reread));
}

static bool fetch(struct gb_streamer *streamer, struct gb_operand inputs[GB_INPUTS], size_t size,
		  CUstream stream)
{
	bool captured = streamer->owner == CAPTURE;
	struct gb_range *sources[GB_INPUTS];
	size_t count = 0, room;
	uint64_t written = 0;

	if (streamer->ring.buffer.size < gb_ring_size(SIZE_MAX, size) && size > streamer->refused &&
	    !gb_any_capture_open())
		grow(streamer, size);
	room = streamer->ring.broken ? 0 : streamer->ring.buffer.size;
	for (struct gb_operand *input = inputs; input < inputs + GB_INPUTS; input++) {
		if (!wants_copy(input) || gb_ring_room_for(input->range) > room)
			continue;
		room -= gb_ring_room_for(input->range);
		written = max_size(written, input->written);
		sources[count++] = &input->range;
	}
	if (!count || gb_ring_fetch(&streamer->ring, sources, count, written, stream))
		return false;
	for (size_t i = 0; i < count; i++) {
		struct gb_operand *input = container_of(sources[i], struct gb_operand, range);

		*(captured ? &streamer->replayed : &gb_stats.streamed_bytes) += input->outside;
		input->outside = 0;
	}
	return true;
}

/* A product with nothing to copy still lets later copies start before the compute that follows. */
static void pass(struct streamers *own, uint64_t written, CUstream stream, cuuint64_t capture)
{
	struct gb_streamer *streamer = find(own, capture ? CAPTURE : EAGER, capture);

	if (streamer && streamer->passed++ < MOST_PASSED && !streamer->ring.broken &&
	    streamer->ctx == gb_current_context() && gb_is_stream(streamer->stream, stream))
		gb_ring_pass(&streamer->ring, written, stream);
}

struct gb_streamer *gb_stream_inputs(struct gb_operand inputs[GB_INPUTS], CUstream stream)
{
	cuuint64_t capture = capture_of(stream);
	struct gb_streamer *streamer;
	struct streamers *own;
	size_t size = 0;
	CUdevice dev;

	for (int i = 0; i < GB_INPUTS; i++)
		size += wants_copy(&inputs[i]) ? gb_ring_room_for(inputs[i].range) : 0;
	if (capture == NOT_KNOWN || gb_cu.cuCtxGetDevice(&dev) || dev >= GB_MAX_DEVICES)
		return NULL;
	own = &all[dev];
	gb_lock(&own->lock);
	if (!gb_any_capture_open())
		retire_unused(own);
	streamer = size ? choose(own, stream, capture) : NULL;
	if (streamer && fetch(streamer, inputs, size, stream)) {
		gb_stats.staged++;
		gb_log_limited(1, GB_LOG_INFO, "cuBLAS's inputs are being streamed");
		return streamer;
	}
	if (size)
		gb_stats.in_place++;
	else
		pass(own, max_size(inputs[0].barrier, inputs[1].barrier), stream, capture);
	gb_unlock(&own->lock);
	return NULL;
}

void gb_streamed_read(struct gb_streamer *streamer, CUstream stream)
{
	gb_ring_read(&streamer->ring, stream);
	streamer->waited = streamer->passed = 0;
	gb_unlock(&streamer->all->lock);
}

/* Only on this GPU, so a capture never has more than one ring. */
void gb_streaming_allow(CUstream stream)
{
	CUdevice dev;

	if (!gb_cu.cuCtxGetDevice(&dev) && dev < GB_MAX_DEVICES)
		all[dev].allowed = capture_of(stream);
}

struct gb_streamer *gb_streamer_of_capture(CUstream stream)
{
	cuuint64_t capture = gb_paging_followers ? capture_of(stream) : 0;
	struct gb_streamer *streamer = NULL;

	for (struct streamers *own = all; capture && !streamer && own < all + GB_MAX_DEVICES;
	     own++) {
		gb_lock(&own->lock);
		streamer = find(own, CAPTURE, capture);
		gb_unlock(&own->lock);
	}
	return streamer;
}

/* On a thread of the driver's, once the graph and all its launches have ended. */
static void let_go(void *streamer)
{
	((struct gb_streamer *)streamer)->owner = GONE;
}

void gb_streamer_captured(struct gb_streamer *streamer, CUgraph graph)
{
	CUuserObject object;

	streamer->owner = GRAPH;
	if (graph && !gb_cu.cuUserObjectCreate(&object, streamer, let_go, 1,
					       CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
		gb_cu.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

/* Instantiation is not hooked. A ring is taken to be that of the next unknown graph to be launched.
 */
void gb_streaming_count_replay(CUgraphExec exec)
{
	struct gb_streamer *found = NULL;

	for (struct streamers *own = all; own < all + GB_MAX_DEVICES; own++)
		for_each_streamer(streamer, own)
			if (streamer->owner == GRAPH &&
			    (streamer->exec == exec || (!streamer->exec && !found)))
				found = streamer;
	if (!found)
		return;
	found->exec = exec;
	gb_stats.streamed_bytes += found->replayed;
}

/* A free may come from inside a product, whose thread then holds the lock. */
void gb_streaming_trim(void)
{
	for (struct streamers *own = all; gb_paging_followers && own < all + GB_MAX_DEVICES;
	     own++) {
		if (!gb_trylock(&own->lock))
			continue;
		retire_unused(own);
		gb_unlock(&own->lock);
	}
}

void gb_streaming_forget(CUcontext ctx)
{
	for (struct streamers *own = all; gb_paging_followers && own < all + GB_MAX_DEVICES;
	     own++) {
		gb_lock(&own->lock);
		for_each_streamer(streamer, own) {
			if (streamer->ctx != ctx)
				continue;
			gb_lock(&gb_core_lock);
			close_ring(&streamer->ring, false);
			gb_unlock(&gb_core_lock);
			clear(streamer);
			/* The driver may yet say that its graph has gone. */
			if (streamer->owner != GRAPH)
				streamer->owner = NOBODY;
		}
		gb_unlock(&own->lock);
	}
}
