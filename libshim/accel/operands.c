#include "accel/operands.h"

#include <stdlib.h>

#include "accel/ranges.h"
#include "balance/holdings.h"
#include "balance/reserve.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/budget.h"
#include "budget/gate.h"
#include "cuda/captures.h"
#include "memory/arena.h"
#include "memory/disk_transfer.h"
#include "memory/extent.h"
#include "memory/vmm_mappings.h"

/* A copy's fixed cost is that of about a tenth of this. */
#define SMALLEST MiB
/* Of the budget, at most. */
#define BUFFER_SHARE 8
/* How long another stream has to finish with the buffer, in milliseconds. */
#define MOMENT 200
#define AT_LENGTH ((uint64_t)30 * GB_SECOND)

/* One GPU's. @lock is held for the whole of a call. */
struct gb_operands {
	struct gb_lock lock;
	CUcontext _Atomic ctx; /* the one that it serves, or NULL */
	struct gb_arena buffer;
	CUevent read;
	struct gb_named_stream reader; /* on which @read was recorded, if it has a handle */
	uint64_t waited;	       /* for @read since then, in milliseconds */
	bool unordered; /* @read could not be recorded, so no later call may use the buffer */
	size_t refused; /* a size for which there was no room; 0 if there always was */
};

/* A buffer that no later call will use, though a product that is queued may still read it. */
struct retired {
	struct gb_garbage garbage;
	struct gb_arena buffer;
	CUevent read;
};

static struct gb_operands all[GB_MAX_DEVICES] = {
	[0 ... GB_MAX_DEVICES - 1] = { .lock = GB_LOCK_INIT(GB_RANK_OPERANDS) },
};

/* cuBLAS calls cuBLASLt, and a free may come from either. */
static _Thread_local bool inside;

/* --accel verify has no second output to compare, so there the call runs in place if it can. */
bool gb_operands_may_stage(void)
{
	return gb_has_spilled() && (gb_options.accel == GB_ACCEL_ON || gb_accounts.disk.now) &&
	       !inside;
}

/* Inside the gate. One that runs past its allocation is left for the library to fail on. */
static bool is_worth_staging(struct gb_range input)
{
	bool large = input.size >= SMALLEST && gb_options.accel == GB_ACCEL_ON;
	const struct gb_region *region =
		large || gb_disk_touched(input) ? gb_region_find(input.start) : NULL;
	struct gb_vmm_mapping mapping;

	if (region) {
		size_t offset = input.start - region->range.start;

		return input.size <= sub_floor(region->size, offset) && !region->dev->integrated &&
		       gb_region_spilled(region, offset, input.size);
	}
	return large && gb_vmm_mapping_find(input, &mapping) &&
	       (gb_memory_type(input.start) == CU_MEMORYTYPE_HOST ||
		gb_memory_type(input.start + input.size - 1) == CU_MEMORYTYPE_HOST);
}

static size_t room_for(struct gb_range input)
{
	return round_up(input.start % GB_STAGE_ALIGNMENT + input.size, GB_STAGE_ALIGNMENT);
}

/* Colder memory makes way. The buffer cannot move, so it counts as native. */
static bool grow(struct gb_operands *own, size_t size)
{
	size_t before = own->buffer.size;
	struct gb_need need = { .place = GB_VRAM,
				.size = size - before,
				.optional = !gb_accounts.disk.now };
	struct gb_device *dev;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	if (dev && size <= dev->budget / BUFFER_SHARE) {
		if (gb_reserve(dev, need))
			gb_arena_grow(&own->buffer, dev, size);
		dev->native += own->buffer.size - before;
		gb_holdings_changed(dev);
	}
	gb_unlock(&gb_core_lock);
	return own->buffer.size >= size;
}

static void release(struct gb_garbage *garbage, bool alive)
{
	struct retired *retired = container_of(garbage, struct retired, garbage);

	if (alive)
		gb_cu.cuEventDestroy_v2(retired->read);
	if (retired->buffer.dev)
		retired->buffer.dev->native -= retired->buffer.size;
	gb_arena_release(&retired->buffer);
	free(retired);
}

/* Under its lock. Unless its context is @alive, nothing can be reading the buffer. */
static void retire(struct gb_operands *own, bool alive)
{
	struct retired *retired = malloc(sizeof(*retired));
	CUresult err = CUDA_SUCCESS;

	if (!retired)
		return;
	*retired =
		(struct retired){ { .ctx = own->ctx, .release = release }, own->buffer, own->read };
	gb_lock(&gb_core_lock);
	if (alive)
		err = gb_discard(&gb_devices[own - all], &retired->garbage, NULL, GB_IF_CONVENIENT);
	else
		release(&retired->garbage, false);
	gb_unlock(&gb_core_lock);
	if (err) {
		free(retired);
		return;
	}
	own->buffer = (struct gb_arena){ 0 };
	own->ctx = NULL;
	own->reader.handle = NULL;
	own->refused = 0;
	own->unordered = false;
}

static bool make_ready(struct gb_operands *own, size_t size)
{
	CUcontext ctx = gb_current_context();

	if (own->unordered)
		retire(own, true);
	if (!own->ctx && !gb_cu.cuEventCreate(&own->read, CU_EVENT_DISABLE_TIMING))
		own->ctx = ctx;
	if (own->ctx != ctx || own->unordered)
		return false;
	if (size <= own->buffer.size)
		return true;
	if ((own->refused && size >= own->refused) || gb_any_capture_open())
		return false;
	if (grow(own, size))
		return true;
	/* Room that was lacking only for want of a pause is asked for again. */
	if (gb_may_wait((CUdevice)(own - all), GB_IF_CONVENIENT))
		own->refused = size;
	return false;
}

/*
 * The last reader's stream may be waiting for a host that waits for @stream, which therefore must
 * not be queued behind it. The host waits instead, and for each reader only so long in all.
 */
static bool is_vacated(struct gb_operands *own, CUstream stream, uint64_t milliseconds)
{
	uint64_t left = sub_floor(milliseconds, own->waited);

	if (!own->reader.handle || gb_is_stream(own->reader, stream))
		return true;
	own->waited += left;
	return gb_event_is_reached(own->read, left);
}

/* The last reader's handle may be that of a stream which was destroyed with work still queued. */
static CUresult copy_in(const struct gb_operands *own, struct gb_range inputs[GB_INPUTS],
			const bool wanted[GB_INPUTS], CUstream stream)
{
	CUresult err = gb_cu.cuStreamWaitEvent(stream, own->read, 0);
	CUdeviceptr at = own->buffer.base;

	gb_gate_enter();
	for (int i = 0; !err && i < GB_INPUTS; i++) {
		CUdeviceptr copy = gb_copy_address(at, inputs[i].start);

		if (!wanted[i])
			continue;
		err = gb_stage_ranges(copy, gb_one_range(inputs[i].start, inputs[i].size), stream);
		if (!err) {
			inputs[i].start = copy;
			gb_stats.streamed_bytes += inputs[i].size;
		}
		at += room_for(inputs[i]);
	}
	gb_gate_leave();
	return err;
}

struct gb_operands *gb_operands_stage(struct gb_range inputs[GB_INPUTS], CUstream stream)
{
	uint64_t patience = MOMENT;
	struct gb_operands *own;
	bool wanted[GB_INPUTS];
	size_t size = 0;
	CUdevice dev;

	gb_gate_enter();
	for (int i = 0; i < GB_INPUTS; i++) {
		wanted[i] = is_worth_staging(inputs[i]);
		size += wanted[i] ? room_for(inputs[i]) : 0;
		/* To be read in place, it would have to leave the disk for good. */
		if (wanted[i] && gb_disk_touched(inputs[i]))
			patience = AT_LENGTH;
	}
	gb_gate_leave();
	if (!size || gb_cu.cuCtxGetDevice(&dev) || dev >= GB_MAX_DEVICES)
		return NULL;

	own = &all[dev];
	gb_lock(&own->lock);
	/* A graph could be replayed at any time, beside other calls that use the buffer. */
	if (gb_stream_capturing(stream) || !make_ready(own, size) ||
	    !is_vacated(own, stream, patience)) {
		gb_unlock(&own->lock);
		gb_stats.in_place++;
		return NULL;
	}
	inside = true;
	/* An input that could not be copied is read in place. */
	if (copy_in(own, inputs, wanted, stream))
		gb_stats.in_place++;
	else
		gb_stats.staged++;
	gb_log_limited(1, GB_LOG_INFO, "cuBLAS's inputs are being staged");
	return own;
}

void gb_operands_read(struct gb_operands *staged, CUstream stream)
{
	staged->unordered = gb_cu.cuEventRecord(staged->read, stream);
	staged->reader = gb_name_stream(stream);
	staged->waited = 0;
	inside = false;
	gb_unlock(&staged->lock);
}

void gb_operands_trim(void)
{
	if (gb_has_spilled() || inside)
		return;
	for (struct gb_operands *own = all; own < all + GB_MAX_DEVICES; own++) {
		if (!own->ctx || !gb_trylock(&own->lock))
			continue;
		if (own->ctx)
			retire(own, true);
		gb_unlock(&own->lock);
	}
}

void gb_operands_forget(CUcontext ctx)
{
	for (struct gb_operands *own = all; ctx && own < all + GB_MAX_DEVICES; own++) {
		if (own->ctx != ctx)
			continue;
		gb_lock(&own->lock);
		if (own->ctx == ctx)
			retire(own, false);
		gb_unlock(&own->lock);
	}
}
