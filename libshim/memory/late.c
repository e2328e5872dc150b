#include "memory/late.h"

#include "base/clock.h"
#include "base/log.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "host/pinning.h"
#include "memory/backlog.h"
#include "status/publish.h"
#include "tiers/anon.h"

/* In milliseconds. The watcher locks the program's allocations and launches out meanwhile. */
#define LONGEST_COLLECTION 50
#define GATE_PATIENCE 30000

atomic_uint gb_late_regions;

/*
 * Only ggml's own kernels read quantised experts, and each is given their address. cuBLAS, which
 * multiplies floats, may keep it where a launch does not show it. Where pinning has a limit, only a
 * refusal shows what that is, and the allocation has to meet it.
 */
bool gb_may_be_late(const struct gb_region *region)
{
	const struct gb_layout *layout = region->layout;

	if (!region->weights || region->pager || region->outlives || gb_unhooked ||
	    gb_pinning_limit("") != SIZE_MAX)
		return false;
	for (size_t i = 0; i < layout->count; i++)
		if (layout->tensors[i].role == GB_ROLE_EXPERTS &&
		    layout->tensors[i].unit <= sizeof(float))
			return false;
	return true;
}

CUresult gb_late_begin(struct gb_region *region)
{
	gb_for_each_extent(extent, region)
		region->late += extent->backing.late;
	if (!region->late)
		return CUDA_SUCCESS;
	region->backlog = gb_backlog_new(region);
	if (!region->backlog)
		return CUDA_ERROR_OUT_OF_MEMORY;
	gb_late_regions++;
	/* Without a thread nothing is gained by being late. */
	return gb_backlog_start() ? CUDA_SUCCESS : gb_late_await(region, region->range);
}

void gb_late_end(struct gb_region *region)
{
	if (!region->backlog)
		return;
	gb_backlog_free(region->backlog);
	region->backlog = NULL;
	gb_late_regions--;
}

/* On a stream of its own, because the program's may wait for this thread, or be capturing. */
static CUresult copy_in(CUdeviceptr addr, const struct gb_backing *late)
{
	CUstream stream;
	CUresult drained, err = gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);

	if (err)
		return err;
	err = gb_cu.cuMemcpyHtoDAsync_v2(addr, late->home, late->size, stream);
	drained = gb_cu.cuStreamSynchronize(stream);
	gb_cu.cuStreamDestroy_v2(stream);
	return err ? err : drained;
}

/* For pages that the driver has refused. Threads inside the gate read every extent's backing. */
static CUresult replace(struct gb_extent *extent, CUdeviceptr addr)
{
	struct gb_device *dev = extent->region->dev;
	bool in_pause = gb_gate_is_held();
	struct gb_backing other;
	CUresult err;

	if (in_pause)
		gb_gate_enter();
	else if (!gb_gate_close(gb_from_now(GATE_PATIENCE)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	gb_uncharge(dev, &extent->backing);
	err = gb_ram_back(dev, &other, addr, extent->size, GB_RAM_USUAL);
	if (!err) {
		err = copy_in(addr, &extent->backing);
		if (err)
			gb_unback(dev, &other, addr);
	}
	if (err) {
		gb_charge(dev, &extent->backing);
	} else {
		extent->backing.tier->destroy(&extent->backing);
		extent->backing = other;
	}
	gb_gate_open();
	/* A pause is part of a request, whose end does this. */
	if (!in_pause)
		gb_ram_end_promise();
	return err;
}

/* In the region's own context, because a registration ends with the context that made it. */
static CUresult give_to_gpu(struct gb_extent *extent)
{
	CUdeviceptr addr = extent->region->range.start + extent->offset;
	CUresult err = gb_cu.cuCtxPushCurrent_v2(extent->region->ctx);
	CUstreamCaptureMode mode;

	if (err)
		return err;
	mode = gb_relax_capture_mode();
	if (gb_anon_arrive(&extent->backing, addr)) {
		err = gb_context_error();
		if (!err)
			err = replace(extent, addr);
		if (err == CUDA_ERROR_OUT_OF_MEMORY)
			gb_error(
				"the driver has refused the RAM for weights that were being loaded; free some RAM, or use a smaller model");
	}
	gb_restore_capture_mode(mode);
	gb_pop_context();
	return err;
}

CUresult gb_late_await_extent(struct gb_extent *extent)
{
	struct gb_region *region = extent->region;
	CUresult err;

	gb_assert_held(GB_RANK_CORE);
	if (!extent->backing.late)
		return CUDA_SUCCESS;
	gb_backlog_finish(extent);
	err = give_to_gpu(extent);
	region->refused = err;
	if (!err && !--region->late) {
		gb_late_end(region);
		gb_debug("the last of the experts at %#llx have arrived",
			 (CUdeviceptr)region->range.start);
	}
	if (gb_progress_is_due())
		gb_publish();
	return err;
}

CUresult gb_late_await(struct gb_region *region, struct gb_range range)
{
	CUresult err = CUDA_SUCCESS;

	gb_for_each_extent(extent, region) {
		struct gb_range own = { region->range.start + extent->offset, extent->size };

		if (err || !region->backlog)
			break;
		if (gb_ranges_overlap(range, own))
			err = gb_late_await_extent(extent);
	}
	return err;
}

CUresult gb_late_await_all(CUcontext ctx)
{
	CUresult err = CUDA_SUCCESS;

	gb_for_each_late_region(region) {
		if (!err && region->ctx == ctx)
			err = gb_late_await(region, region->range);
	}
	return err;
}

/*
 * Only once the crew has finished. To move pages takes a lock of the kernel's, which the engine
 * holds for a second while it unmaps its file, and the crew's faults would queue behind that wait.
 * After a refusal the rest is left to whoever needs the weights, and can be told of an error.
 */
void gb_late_collect(void)
{
	uint64_t end = gb_now() + LONGEST_COLLECTION;

	gb_for_each_late_region(region) {
		if (!gb_backlog_is_idle(region->backlog))
			continue;
		gb_for_each_extent(extent, region)
			if (extent->backing.late && !region->refused && gb_now() < end &&
			    !gb_backlog_expects_more(extent))
				gb_late_await_extent(extent);
	}
}
