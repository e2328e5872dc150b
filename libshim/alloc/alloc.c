#include "alloc/alloc.h"

#include <stdlib.h>

#include "alloc/capacity.h"
#include "alloc/fixed.h"
#include "alloc/handles.h"
#include "alloc/native.h"
#include "alloc/peers.h"
#include "balance/rebalance.h"
#include "base/log.h"
#include "base/size.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/ram.h"
#include "memory/disk.h"
#include "memory/vmm_mappings.h"

struct request {
	struct gb_device *dev;
	size_t size;
	struct gb_hint *hint;
	/* Only if it is stream-ordered. */
	struct gb_mempool *pool;
	CUstream stream;
};

static CUresult alloc_native(const struct request *request, CUdeviceptr *addr)
{
	CUresult err;

	if (!request->pool)
		return gb_native_alloc(request->dev, addr, request->size);
	err = gb_cu.cuMemAllocFromPoolAsync(addr, request->size, request->pool->handle,
					    request->stream);
	gb_mempool_recount(request->dev, request->pool);
	return err;
}

/* Scratch is sized for the largest batch, so most of it is idle while a model decodes. */
static bool idle_part_is_wanted(const struct request *request)
{
	const struct gb_device *dev = request->dev;

	return request->hint && request->hint->stepped && request->size > dev->granule &&
	       gb_bytes_besides_experts(dev) + request->size > dev->budget;
}

/*
 * Freeing a region waits for the GPU, which a program that frees in stream order does not expect.
 * Once it is @churning so, its weights are loaded, and the driver's pool takes what comes next.
 */
static bool must_be_region(const struct request *request)
{
	if (gb_claim_of(request->hint) == GB_CLAIM_NONE || idle_part_is_wanted(request))
		return true;
	return gb_must_be_movable(request->dev, request->size, request->hint) &&
	       !(request->pool && request->dev->churning && !gb_claim_of(request->hint));
}

static bool may_be_native(const struct request *request, size_t margin)
{
	struct gb_device *dev = request->dev;
	size_t charge = request->pool ? gb_mempool_growth(dev, request->size) :
					gb_native_charge(dev, request->size);

	return !must_be_region(request) && gb_vram_has_room(dev, charge + margin);
}

/* The slow path: plans for the request, which may displace colder memory or spill itself. */
static CUresult alloc_planned(const struct request *request, CUdeviceptr *addr)
{
	struct gb_hint *hint = request->hint;
	struct gb_region *region = gb_region_new(request->dev, request->size, hint);
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	gb_reclaim_idle(request->dev);
	if (!region || !gb_make_room(region, request->size <= request->dev->granule))
		goto discard;

	if (!gb_region_wants_to_spill(region) && may_be_native(request, 0)) {
		err = alloc_native(request, addr);
		if (err != CUDA_ERROR_OUT_OF_MEMORY)
			goto discard;
	}

	err = gb_region_place(region);
	if (err)
		goto discard;
	*addr = region->range.start;
	if (hint && hint->layout) {
		hint->layout = NULL;
		hint->addr = *addr;
	}
	return CUDA_SUCCESS;

discard:
	free(region);
	return err;
}

static CUresult serve(const struct request *request, CUdeviceptr *addr)
{
	struct gb_device *dev = request->dev;
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;
	size_t size = request->size;
	bool small = size <= dev->granule, possible;

	if (gb_claim_of(request->hint) == GB_CLAIM_NONE) {
		err = gb_context_error();
		return err ? err : gb_fixed_serve(dev, size, addr);
	}
	if (!small || !dev->vram)
		gb_device_refresh(dev);

	/* An absurd size is refused before anything is sized by it. */
	possible = size <= dev->budget + gb_loans_total(dev) + gb_ram_budget() + gb_disk_budget();
	if (possible && may_be_native(request, small ? 0 : dev->slack))
		err = alloc_native(request, addr);
	if (err == CUDA_ERROR_OUT_OF_MEMORY) {
		CUresult lost = gb_context_error();

		if (lost)
			return lost;
		if (possible)
			err = alloc_planned(request, addr);
	}
	/* It would have had this without the shim. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY && gb_headroom_is_lean && size <= dev->total)
		err = alloc_native(request, addr);

	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_refuse(dev, size, request->hint);
	else if (!err)
		gb_debug("allocated %s at %#llx", GB_SIZE(size), *addr);
	gb_holdings_changed(dev);
	return err;
}

CUresult gb_alloc(CUdeviceptr *addr, size_t size, struct gb_hint *hint)
{
	struct request request = { .size = size, .hint = hint };
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	request.dev = addr && size ? gb_device_current() : NULL;
	err = request.dev ? serve(&request, addr) : gb_cu.cuMemAlloc_v2(addr, size);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

static CUresult serve_from_pool(const struct request *request, CUdeviceptr *addr)
{
	struct gb_mempool *pool = request->pool;
	CUstreamCaptureMode mode;
	CUresult err;

	gb_mempool_recount(request->dev, pool);
	/* With next to nothing in use, another model may be about to load. */
	if (pool->reserved - pool->idle < request->dev->budget / 16)
		request->dev->churning = false;
	if (pool->special || (request->size <= pool->idle && !must_be_region(request))) {
		size_t before = pool->reserved;

		err = alloc_native(request, addr);
		/* It grew after all: what was idle is in pieces, or still in use by a stream. */
		if (pool->reserved > before && !gb_vram_has_room(request->dev, 0))
			gb_reclaim_idle(request->dev);
		gb_holdings_changed(request->dev);
		if (pool->special || err != CUDA_ERROR_OUT_OF_MEMORY)
			return err;
	}
	mode = gb_relax_capture_mode();
	err = serve(request, addr);
	gb_restore_capture_mode(mode);
	return err;
}

bool gb_alloc_ordered(CUdeviceptr *addr, size_t size, struct gb_hint *hint, CUmemoryPool pool,
		      CUstream stream, CUresult *err)
{
	struct request request = { .size = size, .hint = hint, .stream = stream };
	CUcontext ctx;

	/* What is allocated inside a capture belongs to the graph. */
	if (!addr || !size || gb_stream_capturing(stream) || gb_cu.cuStreamGetCtx(stream, &ctx) ||
	    gb_cu.cuCtxPushCurrent_v2(ctx))
		return false;

	pthread_mutex_lock(&gb_core_lock);
	request.dev = gb_device_current();
	request.pool = request.dev ? gb_mempool_find(request.dev, pool) : NULL;
	if (request.pool)
		*err = serve_from_pool(&request, addr);
	pthread_mutex_unlock(&gb_core_lock);
	gb_pop_context();
	return request.pool;
}

/* The stream may be of a context that freeing a region does not wait for. */
static CUresult reach_free(CUstream stream)
{
	CUstreamCaptureMode mode;
	CUresult err;

	/* A graph can free only what a graph has allocated. */
	if (gb_stream_capturing(stream))
		return CUDA_ERROR_INVALID_VALUE;
	mode = gb_relax_capture_mode();
	err = gb_cu.cuStreamSynchronize(stream);
	gb_restore_capture_mode(mode);
	return err;
}

CUresult gb_free(CUdeviceptr addr, CUstream stream)
{
	CUresult err = stream && gb_region_find(addr) ? reach_free(stream) : CUDA_SUCCESS;
	struct gb_region *region;

	if (err)
		return err;
	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (!region) {
		err = gb_native_free(addr, stream);
	} else if (region->range.start != addr || region->freed) {
		err = CUDA_ERROR_INVALID_VALUE;
	} else {
		region->dev->churning |= stream != NULL;
		err = gb_retire(region);
	}
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

void gb_forget_context(CUcontext ctx)
{
	pthread_mutex_lock(&gb_core_lock);
	gb_native_forget_context(ctx);
	gb_handles_forget_context(ctx);
	gb_peer_forget(ctx);
	gb_retire_context(ctx);
	pthread_mutex_unlock(&gb_core_lock);
}

bool gb_describe(CUdeviceptr addr, struct gb_allocation *out)
{
	struct gb_vmm_mapping mapping;
	struct gb_region *region;

	if (gb_vmm_mapping_find((struct gb_range){ addr, 1 }, &mapping)) {
		*out = (struct gb_allocation){ mapping.range.start, mapping.range.size,
					       .dev = mapping.dev };
		return true;
	}
	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (region)
		*out = (struct gb_allocation){ region->range.start, region->size, region->id,
					       region->ctx, region->dev->ordinal };
	pthread_mutex_unlock(&gb_core_lock);
	return region;
}

CUresult gb_check_shareable(CUdeviceptr addr)
{
	if (!gb_region_find(addr))
		return CUDA_SUCCESS;
	gb_error(
		"the memory at %#llx cannot be shared with another process or device, because it "
		"has spilled or may spill; allocate it before the card fills, or use --report real",
		addr);
	return CUDA_ERROR_NOT_SUPPORTED;
}

void gb_set_owner(CUdeviceptr addr, const void *owner)
{
	struct gb_region *region;

	pthread_mutex_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (region)
		region->owner = owner;
	pthread_mutex_unlock(&gb_core_lock);
}

static void certify(const void *owner, bool (*holds_weights)(const void *owner))
{
	pthread_mutex_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		gb_for_each_region(region, dev) {
			if (!region->owner || region->freed || region->trust == GB_TRUST_WEIGHTS)
				continue;
			if (holds_weights ? holds_weights(region->owner) : region->owner == owner) {
				region->trust = GB_TRUST_WEIGHTS;
				gb_settle_soon();
			}
		}
	}
	pthread_mutex_unlock(&gb_core_lock);
}

void gb_certify_weights(const void *owner)
{
	certify(owner, NULL);
}

void gb_certify_weights_if(bool (*holds_weights)(const void *owner))
{
	certify(NULL, holds_weights);
}
