#include "memory/relay.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/crew.h"
#include "base/log.h"
#include "base/shim.h"
#include "disk/pager.h"
#include "memory/bounce.h"

/* How long a stream has to catch up, in milliseconds. The second is for when one has not. */
#define MOMENT 200
#define GLANCE 2

/* One thread's part of a copy. Much less would not repay waking it. */
#define PIECE MiB

/* What a host function is to do. It owns this. */
struct deferred {
	struct gb_relay relay;
	char source[]; /* if that is fleeting */
};

static atomic_uint deferred_count;

static bool catches_up(struct gb_relay *relay)
{
	if (!relay->behind)
		relay->behind =
			!gb_stream_catches_up(relay->stream, deferred_count ? GLANCE : MOMENT);
	return !relay->behind;
}

/*
 * The driver waits for the stream if both ends are the host's. It reads pageable memory during the
 * call, and pinned memory after it.
 */
bool gb_relay_is_needed(struct gb_relay *relay)
{
	enum gb_relay_kind dst = relay->dst.kind, src = relay->src.kind;

	if (dst >= GB_RELAY_DISK || src >= GB_RELAY_DISK ||
	    (relay->fleeting && src == GB_RELAY_PINNED))
		return true;
	if ((dst == GB_RELAY_DEVICE && src != GB_RELAY_PAGEABLE) ||
	    (src == GB_RELAY_DEVICE && dst != GB_RELAY_PAGEABLE))
		return false;
	return !relay->may_wait && !catches_up(relay);
}

static void copy_piece(void *data, size_t offset, size_t size)
{
	const struct gb_relay *relay = data;

	memcpy((char *)relay->dst.at + offset, (const char *)relay->src.at + offset, size);
}

/*
 * A source that runs past the end of pinned memory counts as pageable, and is the driver's to
 * refuse. The wait is for an event, which follows the legacy stream wherever the copy would.
 */
bool gb_relay_in_parallel(struct gb_relay *relay)
{
	if (relay->dst.kind != GB_RELAY_PINNED || relay->src.kind != GB_RELAY_PAGEABLE ||
	    relay->rows > 1 || relay->width < 2 * PIECE || gb_memory_type(relay->src.at) ||
	    !catches_up(relay))
		return false;
	gb_crew_share(copy_piece, relay, relay->width, PIECE);
	return true;
}

/* One end at least is in the host's memory. Returns 0, or the errno of a write to the disk. */
static int copy_rows(const struct gb_relay *relay)
{
	const struct gb_relay_end *dst = &relay->dst, *src = &relay->src;
	int err = 0;

	for (size_t row = 0; !err && row < relay->rows; row++) {
		uint64_t to = dst->at + row * dst->pitch, from = src->at + row * src->pitch;

		if (dst->kind == GB_RELAY_DISK)
			err = gb_pager_write(dst->pager, to, (const void *)from, relay->width);
		else if (src->kind == GB_RELAY_DISK)
			gb_pager_read(src->pager, from, (void *)to, relay->width);
		else if (src->kind != GB_RELAY_PATTERN)
			memmove((void *)to, (const void *)from, relay->width);
		else
			for (size_t i = 0; i < relay->width; i++)
				((char *)to)[i] = (char)(relay->pattern >> i % 4 * 8);
	}
	if (err && gb_options.disk[0])
		gb_error("--disk: cannot write weights in %s: %s", gb_options.disk, strerror(err));
	else if (err)
		gb_error("cannot keep weights that differ from the model's file: %s; give --disk a "
			 "directory for them",
			 strerror(err));
	return err;
}

static void run_deferred(void *data)
{
	struct deferred *deferred = data;

	if (copy_rows(&deferred->relay))
		gb_pager_stop_program("a copy that has returned could not be carried out");
	free(deferred);
	deferred_count--;
}

static struct gb_relay_end packed(const void *bytes, size_t width)
{
	return (struct gb_relay_end){ GB_RELAY_PINNED, (uintptr_t)bytes, width, NULL };
}

static CUresult defer(struct gb_relay relay)
{
	struct deferred *deferred =
		malloc(sizeof(*deferred) + (relay.fleeting ? relay.width * relay.rows : 0));
	CUresult err;

	if (!deferred)
		return CUDA_ERROR_OUT_OF_MEMORY;
	deferred->relay = relay;
	if (relay.fleeting) {
		relay.dst = deferred->relay.src = packed(deferred->source, relay.width);
		copy_rows(&relay);
	}
	deferred_count++;
	err = gb_cu.cuLaunchHostFunc(relay.stream, run_deferred, deferred);
	if (err) {
		deferred_count--;
		free(deferred);
	}
	return err;
}

static CUresult by_cpu(struct gb_relay *relay)
{
	CUresult err = relay->may_wait ? gb_cu.cuStreamSynchronize(relay->stream) : CUDA_SUCCESS;
	int problem;

	if (err)
		return err;
	if (!relay->may_wait && !catches_up(relay))
		return defer(*relay);
	problem = copy_rows(relay);
	if (!problem)
		return CUDA_SUCCESS;
	return problem == EFAULT ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult by_driver(const struct gb_relay *relay)
{
	CUDA_MEMCPY2D copy = { .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
			       .srcDevice = relay->src.at,
			       .srcPitch = relay->src.pitch,
			       .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
			       .dstDevice = relay->dst.at,
			       .dstPitch = relay->dst.pitch,
			       .WidthInBytes = relay->width,
			       .Height = relay->rows };

	if (relay->rows > 1)
		return gb_cu.cuMemcpy2DAsync_v2(&copy, relay->stream);
	return gb_cu.cuMemcpyAsync(relay->dst.at, relay->src.at, relay->width, relay->stream);
}

/* As much as fits in the buffer, from column @x of row @y. */
static CUresult bounce(struct gb_relay in, size_t x, size_t y, void *bytes)
{
	struct gb_relay out;
	CUresult err;

	in.rows = clamp_size(GB_BOUNCE_SIZE / in.width, 1, in.rows - y);
	in.width = min_size(in.width - x, GB_BOUNCE_SIZE);
	in.dst.at += y * in.dst.pitch + x;
	in.src.at += y * in.src.pitch + x;
	out = in;
	in.dst = out.src = packed(bytes, in.width);
	out.fleeting = false;

	err = in.src.kind == GB_RELAY_DEVICE ? by_driver(&in) : by_cpu(&in);
	if (err)
		return err;
	return out.dst.kind == GB_RELAY_DEVICE ? by_driver(&out) : by_cpu(&out);
}

CUresult gb_relay_run(struct gb_relay *relay)
{
	size_t rows = max_size(GB_BOUNCE_SIZE / relay->width, 1);
	enum gb_relay_kind dst = relay->dst.kind, src = relay->src.kind;
	CUresult err;
	void *bytes;

	if (dst != GB_RELAY_DEVICE && src != GB_RELAY_DEVICE &&
	    (dst != GB_RELAY_DISK || src < GB_RELAY_DISK))
		return by_cpu(relay);
	err = gb_bounce_take(relay->stream, &bytes);
	if (err)
		return err;
	for (size_t y = 0; !err && y < relay->rows; y += rows)
		for (size_t x = 0; !err && x < relay->width; x += GB_BOUNCE_SIZE)
			err = bounce(*relay, x, y, bytes);
	gb_bounce_put(bytes);
	return err;
}
