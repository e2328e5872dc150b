#include "accel/ring.h"

#include "accel/ranges.h"
#include "budget/gate.h"
#include "memory/tensors.h"

CUresult gb_ring_open(struct gb_ring *ring)
{
	CUresult err = gb_cu.cuStreamCreate(&ring->side, CU_STREAM_NON_BLOCKING);

	if (!err)
		err = gb_cu.cuEventCreate(&ring->filled, CU_EVENT_DISABLE_TIMING);
	for (size_t i = 0; !err && i < GB_MARKS; i++)
		err = gb_cu.cuEventCreate(&ring->marks[i].event, CU_EVENT_DISABLE_TIMING);
	return err;
}

void gb_ring_close(struct gb_ring *ring, bool alive)
{
	for (size_t i = 0; alive && i < GB_MARKS && ring->marks[i].event; i++)
		gb_cu.cuEventDestroy_v2(ring->marks[i].event);
	if (alive && ring->filled)
		gb_cu.cuEventDestroy_v2(ring->filled);
	if (alive && ring->side)
		gb_cu.cuStreamDestroy_v2(ring->side);
	gb_arena_release(&ring->buffer);
	*ring = (struct gb_ring){ 0 };
}

/* Marks are numbered from 1. */
static struct gb_mark *mark_at(struct gb_ring *ring, uint64_t number)
{
	return &ring->marks[number % GB_MARKS];
}

bool gb_ring_vacate(struct gb_ring *ring, uint64_t milliseconds)
{
	if (ring->count && !gb_event_is_reached(mark_at(ring, ring->count)->event, milliseconds))
		return false;
	ring->count = 0;
	return true;
}

size_t gb_ring_room_for(struct gb_range source)
{
	return round_up(source.start % GB_STAGE_ALIGNMENT + source.size, GB_STAGE_ALIGNMENT);
}

static CUresult add_mark(struct gb_ring *ring, struct gb_range read, CUstream stream)
{
	struct gb_mark *mark = mark_at(ring, ring->count + 1);
	uint64_t serial = gb_submitted_so_far();
	CUresult err = gb_cu.cuEventRecord(mark->event, stream);

	ring->broken |= err;
	if (err)
		return err;
	mark->serial = serial;
	mark->read = read;
	ring->count++;
	return CUDA_SUCCESS;
}

/*
 * A later mark has to imply all earlier ones, but the handle may be that of a new stream, and the
 * old one may have been destroyed with work still queued. That is a barrier, so it leads here.
 */
static CUresult mark_after_barrier(struct gb_ring *ring, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	if (ring->count)
		err = gb_cu.cuStreamWaitEvent(stream, mark_at(ring, ring->count)->event, 0);
	return err ? err : add_mark(ring, (struct gb_range){ 0 }, stream);
}

/* The first mark after both the work numbered @written and the last reader of @slot; or 0. */
static uint64_t mark_to_follow(struct gb_ring *ring, struct gb_range slot, uint64_t written)
{
	uint64_t oldest = max_size(sub_floor(ring->count + 1, GB_MARKS), 1), found = 0;

	for (uint64_t number = ring->count; number >= oldest; number--) {
		const struct gb_mark *mark = mark_at(ring, number);

		if (mark->serial >= written)
			found = number;
		if (mark->read.size && gb_ranges_overlap(mark->read, slot))
			break;
	}
	return found;
}

static CUresult copy_in(struct gb_ring *ring, struct gb_range *const *sources, size_t count,
			struct gb_range slot, CUstream stream)
{
	CUdeviceptr at = ring->buffer.base + slot.start;
	CUresult err = CUDA_SUCCESS, joined;

	for (size_t i = 0; !err && i < count; at += gb_ring_room_for(*sources[i++]))
		err = gb_stage_ranges(gb_copy_address(at, sources[i]->start),
				      gb_one_range(sources[i]->start, sources[i]->size),
				      ring->side);
	/* After a failure too: a capture cannot end until the side stream has joined it. */
	joined = gb_cu.cuEventRecord(ring->filled, ring->side);
	if (!joined)
		joined = gb_cu.cuStreamWaitEvent(stream, ring->filled, 0);
	return err ? err : joined;
}

CUresult gb_ring_fetch(struct gb_ring *ring, struct gb_range *const *sources, size_t count,
		       uint64_t written, CUstream stream)
{
	struct gb_range slot = { ring->slot.start + ring->slot.size, 0 };
	CUresult err = CUDA_SUCCESS;
	uint64_t number;
	CUdeviceptr at;

	for (size_t i = 0; i < count; i++)
		slot.size += gb_ring_room_for(*sources[i]);
	if (slot.start + slot.size > ring->buffer.size)
		slot.start = 0;
	number = mark_to_follow(ring, slot, written);
	gb_gate_enter();
	if (!number) {
		err = mark_after_barrier(ring, stream);
		number = ring->count;
	}
	if (!err)
		err = gb_cu.cuStreamWaitEvent(ring->side, mark_at(ring, number)->event, 0);
	if (!err)
		err = copy_in(ring, sources, count, slot, stream);
	gb_gate_leave();
	if (err)
		return err;

	ring->slot = slot;
	at = ring->buffer.base + slot.start;
	for (size_t i = 0; i < count; at += gb_ring_room_for(*sources[i++]))
		sources[i]->start = gb_copy_address(at, sources[i]->start);
	return CUDA_SUCCESS;
}

void gb_ring_read(struct gb_ring *ring, CUstream stream)
{
	add_mark(ring, ring->slot, stream);
}

void gb_ring_pass(struct gb_ring *ring, uint64_t written, CUstream stream)
{
	if (ring->count && mark_at(ring, ring->count)->serial >= written)
		return;
	gb_gate_enter();
	mark_after_barrier(ring, stream);
	gb_gate_leave();
}
