#include "accel/operands.h"

#include <stdlib.h>

#include "balance/rebalance.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "memory/arena.h"
#include "memory/disk_transfer.h"
#include "memory/gate.h"
#include "memory/transfer.h"
#include "memory/vmm_mappings.h"

/* cuBLAS chooses its kernel, and so its rounding, by alignments up to this. */
#define ALIGNMENT 256
/* A copy's fixed cost is that of about a tenth of this. */
#define SMALLEST MiB
/* Of the budget, at most. */
#define BUFFER_SHARE 8

/* One GPU's. @lock is held for the whole of a call, and comes before gb_core_lock. */
struct gb_operands {
	pthread_mutex_t lock;
	CUcontext _Atomic ctx; /* the one that it serves, or NULL */
	struct gb_arena buffer;
	CUevent read;
	size_t refused; /* a size for which there was no room; 0 if there always was */
};

static struct gb_operands all[GB_MAX_DEVICES] = {
	[0 ... GB_MAX_DEVICES - 1] = { .lock = PTHREAD_MUTEX_INITIALIZER },
};

/* cuBLAS calls cuBLASLt, and a free may come from either. */
static _Thread_local bool inside;

/* --accel verify has no second output to compare, so there the call runs in place if it can. */
bool gb_operands_may_stage(void)
{
	return gb_has_spilled() && (gb_options.accel == GB_ACCEL_ON || gb_stats.disk.now) &&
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
	return round_up(input.start % ALIGNMENT + input.size, ALIGNMENT);
}

/* Colder memory makes way. The buffer cannot move, so it counts as native. */
static bool grow(struct gb_operands *own, size_t size)
{
	size_t before = own->buffer.size;
	struct gb_hint scratch = { 0 };
	struct gb_region *claim = NULL;
	struct gb_device *dev;

	pthread_mutex_lock(&gb_core_lock);
	dev = gb_device_current();
	if (dev && size <= dev->budget / BUFFER_SHARE)
		claim = gb_region_new(dev, size - before, &scratch);
	if (claim) {
		gb_reclaim_idle(dev);
		if (gb_make_room(claim, false) && !gb_region_wants_to_spill(claim))
			gb_arena_grow(&own->buffer, dev, size);
		dev->native += own->buffer.size - before;
		gb_holdings_changed(dev);
		free(claim);
	}
	pthread_mutex_unlock(&gb_core_lock);
	return own->buffer.size >= size;
}

static bool make_ready(struct gb_operands *own, size_t size)
{
	CUcontext ctx = gb_current_context();

	if (!own->ctx && !gb_cu.cuEventCreate(&own->read, CU_EVENT_DISABLE_TIMING))
		own->ctx = ctx;
	if (own->ctx != ctx)
		return false;
	if (size <= own->buffer.size)
		return true;
	if ((own->refused && size >= own->refused) || gb_any_capture_open())
		return false;
	if (grow(own, size))
		return true;
	own->refused = size;
	return false;
}

/* The last reader may have been on another stream. */
static CUresult copy_in(const struct gb_operands *own, struct gb_range inputs[GB_INPUTS],
			const bool wanted[GB_INPUTS], CUstream stream)
{
	CUresult err = gb_cu.cuStreamWaitEvent(stream, own->read, 0);
	CUdeviceptr at = own->buffer.base;

	gb_gate_enter();
	for (int i = 0; !err && i < GB_INPUTS; i++) {
		CUdeviceptr copy = at + inputs[i].start % ALIGNMENT;

		if (!wanted[i])
			continue;
		err = gb_transfer_fetch(copy, inputs[i].start, inputs[i].size, stream);
		if (!err)
			inputs[i].start = copy;
		at += room_for(inputs[i]);
	}
	gb_gate_leave();
	return err;
}

struct gb_operands *gb_operands_stage(struct gb_range inputs[GB_INPUTS], CUstream stream)
{
	struct gb_operands *own;
	bool wanted[GB_INPUTS];
	size_t size = 0;
	CUdevice dev;

	gb_gate_enter();
	for (int i = 0; i < GB_INPUTS; i++) {
		wanted[i] = is_worth_staging(inputs[i]);
		size += wanted[i] ? room_for(inputs[i]) : 0;
	}
	gb_gate_leave();
	if (!size || gb_cu.cuCtxGetDevice(&dev) || dev >= GB_MAX_DEVICES)
		return NULL;

	own = &all[dev];
	pthread_mutex_lock(&own->lock);
	/* A graph could be replayed at any time, beside other calls that use the buffer. */
	if (gb_stream_capturing(stream) || !make_ready(own, size)) {
		pthread_mutex_unlock(&own->lock);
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
	if (gb_cu.cuEventRecord(staged->read, stream))
		gb_cu.cuStreamSynchronize(stream);
	inside = false;
	pthread_mutex_unlock(&staged->lock);
}

/* Under gb_core_lock. Nothing is reading the buffer. */
static void release(struct gb_operands *own)
{
	if (own->buffer.dev)
		own->buffer.dev->native -= own->buffer.size;
	gb_arena_release(&own->buffer);
	own->ctx = NULL;
	own->refused = 0;
}

/* Waiting would break a capture, and the closed gate keeps one from beginning. */
static void release_when_idle(struct gb_operands *own)
{
	pthread_mutex_lock(&gb_core_lock);
	gb_gate_close();
	if (!gb_any_capture_open() && !gb_cu.cuCtxPushCurrent_v2(own->ctx)) {
		if (!gb_cu.cuCtxSynchronize()) {
			gb_cu.cuEventDestroy_v2(own->read);
			release(own);
		}
		gb_pop_context();
	}
	gb_gate_open();
	pthread_mutex_unlock(&gb_core_lock);
}

void gb_operands_trim(void)
{
	if (gb_has_spilled() || inside)
		return;
	for (struct gb_operands *own = all; own < all + GB_MAX_DEVICES; own++) {
		if (!own->ctx || pthread_mutex_trylock(&own->lock))
			continue;
		if (own->ctx)
			release_when_idle(own);
		pthread_mutex_unlock(&own->lock);
	}
}

void gb_operands_forget(CUcontext ctx)
{
	for (struct gb_operands *own = all; ctx && own < all + GB_MAX_DEVICES; own++) {
		if (own->ctx != ctx)
			continue;
		pthread_mutex_lock(&own->lock);
		pthread_mutex_lock(&gb_core_lock);
		if (own->ctx == ctx)
			release(own);
		pthread_mutex_unlock(&gb_core_lock);
		pthread_mutex_unlock(&own->lock);
	}
}
