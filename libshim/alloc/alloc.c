/*
 * A request is served in the first of these ways that works:
 *
 * 1. Natively, by the driver, if it fits in the budget and need not be able to move.
 * 2. From a slab that has a free slot, if it is small.
 * 3. By a plan, which may move colder memory out of its way. Then it is native if it now fits, and
 *    otherwise a region, of which any part may spill.
 */
#include "alloc/alloc.h"

#include <stdlib.h>

#include "alloc/capacity.h"
#include "alloc/fixed.h"
#include "alloc/native.h"
#include "alloc/slab.h"
#include "balance/holdings.h"
#include "balance/reserve.h"
#include "balance/state.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "budget/budget.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/ram.h"
#include "memory/disk.h"
#include "memory/tensors.h"
#include "memory/vmm_mappings.h"
#include "tiers/registered.h"

#define LARGEST_MODEL (16384 * GiB)
/* So many requests in a row with no free, for this fraction of the budget, are a model's. */
#define LOADING_REQUESTS 16
#define LOADING_SHARE 8
#define BETWEEN_LOADS ((uint64_t)20 * GB_SECOND)

_Thread_local struct gb_hint *gb_thread_hint;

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
	       dev->native + gb_ranking_size(&dev->ranking) + request->size > dev->budget;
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

static bool alloc_in_slab(const struct request *request, CUdeviceptr *addr)
{
	return gb_slab_suits(request->dev, request->size, request->hint) &&
	       gb_slab_alloc(request->dev, request->size, gb_claim_of(request->hint), request->pool,
			     addr);
}

static void hand_over(const struct request *request, struct gb_region *region, CUdeviceptr *addr)
{
	struct gb_hint *hint = request->hint;

	*addr = region->range.start;
	if (gb_slab_suits(request->dev, request->size, hint))
		gb_slab_start(region, gb_claim_of(hint));
	if (hint && hint->layout) {
		hint->layout = NULL;
		hint->addr = *addr;
	}
}

/* For memory that the program wants in RAM. */
static CUresult serve_fixed(const struct request *request, CUdeviceptr *addr)
{
	CUresult err = gb_context_error();
	struct gb_region *region;

	if (err || alloc_in_slab(request, addr))
		return err;
	err = gb_fixed_place(request->dev, request->size, NULL, &region);
	/* To a caller of cuMemAlloc, a lack of backends is a lack of memory. */
	if (err == CUDA_ERROR_NOT_SUPPORTED)
		err = CUDA_ERROR_OUT_OF_MEMORY;
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_fixed_refuse(request->dev, request->size);
	if (!err && request->pool)
		gb_region_outlives_context(region);
	if (!err)
		hand_over(request, region, addr);
	gb_holdings_changed(request->dev);
	return err;
}

/* The slow path: plans for the request, which may displace colder memory or spill itself. */
static CUresult alloc_planned(const struct request *request, CUdeviceptr *addr)
{
	struct gb_device *dev = request->dev;
	struct gb_region *region = gb_region_new(dev, request->size, request->hint);
	struct gb_need need = { .region = region, .use_slack = request->size <= dev->granule };
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (!region || !gb_reserve(dev, need))
		goto free_region;

	if (!gb_region_wants_to_spill(region) && may_be_native(request, 0)) {
		err = alloc_native(request, addr);
		if (err != CUDA_ERROR_OUT_OF_MEMORY)
			goto free_region;
	}

	if (request->pool)
		gb_region_outlives_context(region);
	err = gb_region_place(region);
	if (!err) {
		hand_over(request, region, addr);
		return CUDA_SUCCESS;
	}
	/*
	 * The GPU is not using it, but the driver would wait to unregister it. It is on no list
	 * from which it could find an heir, so it ends with its context.
	 */
	region->garbage.ctx = region->ctx;
	if (!gb_registered_any() || gb_discard(dev, &region->garbage, NULL, GB_IF_CONVENIENT))
		gb_region_release(region, true);
	return err;

free_region:
	free(region);
	return err;
}

static CUresult serve(const struct request *request, CUdeviceptr *addr)
{
	struct gb_device *dev = request->dev;
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;
	size_t size = request->size;
	bool small = size <= dev->granule, possible;

	if (gb_claim_of(request->hint) == GB_CLAIM_NONE)
		return serve_fixed(request, addr);
	/* What goes to disk is chosen before there is a plan, by the memory that is free. */
	if (request->hint && request->hint->layout)
		gb_collect_garbage(GB_AT_A_GLANCE);
	if (!small || !dev->vram)
		gb_device_refresh(dev);

	/*
	 * An absurd size is refused before anything is sized by it. Weights may stay in their file.
	 */
	possible = size <= dev->budget + gb_loans_total(dev) + gb_ram_budget() +
				   (request->hint && request->hint->layout ? LARGEST_MODEL : 0);
	if (possible && may_be_native(request, small ? 0 : dev->slack))
		err = alloc_native(request, addr);
	if (err == CUDA_ERROR_OUT_OF_MEMORY) {
		CUresult lost = gb_context_error();

		if (lost)
			return lost;
		if (possible)
			err = alloc_in_slab(request, addr) ? CUDA_SUCCESS :
							     alloc_planned(request, addr);
	}
	/* Without the shim, the program could have had the VRAM that the headroom keeps free. */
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

	gb_lock(&gb_core_lock);
	request.dev = addr && size ? gb_device_current() : NULL;
	err = request.dev ? serve(&request, addr) : gb_cu.cuMemAlloc_v2(addr, size);
	gb_unlock(&gb_core_lock);
	return err;
}

/* A forward pass can look the same, and must not be given regions in every step. */
static void notice_loading(const struct request *request)
{
	struct gb_device *dev = request->dev;

	if (!dev->churning || request->size <= dev->granule)
		return;
	dev->unfreed_bytes += min_size(request->size, dev->budget);
	if (++dev->unfreed <= LOADING_REQUESTS ||
	    dev->unfreed_bytes <= dev->budget / LOADING_SHARE || gb_now() < dev->next_loading)
		return;
	dev->churning = false;
	dev->next_loading = gb_now() + BETWEEN_LOADS;
}

static CUresult serve_from_pool(const struct request *request, CUdeviceptr *addr)
{
	struct gb_mempool *pool = request->pool;
	CUstreamCaptureMode mode;
	CUresult err;

	gb_mempool_recount(request->dev, pool);
	notice_loading(request);
	if (pool->special || (request->size <= pool->idle && !must_be_region(request))) {
		size_t before = pool->reserved;

		err = alloc_native(request, addr);
		/* It grew after all: what was idle is in pieces, or still in use by a stream. */
		if (pool->reserved > before && !gb_vram_has_room(request->dev, 0))
			gb_reclaim(request->dev, GB_IF_CONVENIENT);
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

	gb_lock(&gb_core_lock);
	request.dev = gb_device_current();
	request.pool = request.dev ? gb_mempool_find(request.dev, pool) : NULL;
	if (request.pool)
		*err = serve_from_pool(&request, addr);
	/* It cannot move, but its size tells what a launch does with the tensors beside it. */
	if (request.pool && !*err && hint && hint->mixed && size >= GB_SMALLEST_TENSOR &&
	    !gb_region_find(*addr))
		gb_tensor_add((struct gb_range){ *addr, size }, request.dev->clock.now, false);
	gb_unlock(&gb_core_lock);
	gb_pop_context();
	return request.pool;
}

CUresult gb_mempool_create(CUmemoryPool *handle, const CUmemPoolProps *props)
{
	CUresult err = gb_cu.cuMemPoolCreate(handle, props);
	struct gb_device *dev;

	if (err || props->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    props->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return err;
	gb_lock(&gb_core_lock);
	dev = gb_device_get(props->location.id);
	if (dev)
		gb_mempool_add(dev, *handle, props->handleTypes || props->maxSize || props->usage);
	gb_unlock(&gb_core_lock);
	return CUDA_SUCCESS;
}

/* Allocations that outlive their pool go uncounted, as the driver no longer says what they hold. */
CUresult gb_mempool_destroy(CUmemoryPool handle)
{
	CUresult err;

	gb_lock(&gb_core_lock);
	err = gb_cu.cuMemPoolDestroy(handle);
	gb_for_each_device(dev)
		if (!err && gb_mempool_remove(dev, handle))
			gb_holdings_changed(dev);
	gb_unlock(&gb_core_lock);
	return err;
}

struct gb_region *gb_describe_in_region(CUdeviceptr addr, struct gb_allocation *out)
{
	struct gb_region *region = gb_region_find(addr);

	if (!region || region->freed)
		return NULL;
	if (region->slab)
		return gb_slab_describe(region, addr, out) ? region : NULL;
	*out = (struct gb_allocation){ region->range.start, region->size, region->id, region->ctx,
				       region->dev->ordinal };
	return region;
}

bool gb_describe(CUdeviceptr addr, struct gb_allocation *out)
{
	struct gb_vmm_mapping mapping;
	bool found;

	if (gb_vmm_mapping_find((struct gb_range){ addr, 1 }, &mapping)) {
		*out = (struct gb_allocation){ mapping.range.start, mapping.range.size,
					       .dev = mapping.dev };
		return true;
	}
	gb_lock(&gb_core_lock);
	found = gb_describe_in_region(addr, out);
	gb_unlock(&gb_core_lock);
	return found;
}

CUresult gb_check_shareable(CUdeviceptr addr)
{
	if (!gb_region_find(addr))
		return CUDA_SUCCESS;
	gb_error("the memory at %#llx cannot be shared with another process or device, because it "
		 "has spilled or may spill; use --report real",
		 addr);
	return CUDA_ERROR_NOT_SUPPORTED;
}

void gb_set_owner(CUdeviceptr addr, const void *owner)
{
	struct gb_region *region;

	gb_lock(&gb_core_lock);
	region = gb_region_find(addr);
	if (region)
		region->owner = owner;
	gb_unlock(&gb_core_lock);
}

static void certify(const void *owner, bool (*holds_weights)(const void *owner))
{
	gb_lock(&gb_core_lock);
	gb_for_each_device(dev) {
		gb_for_each_described(region, dev) {
			if (!region->owner || region->freed || region->trust == GB_TRUST_WEIGHTS)
				continue;
			if (holds_weights ? holds_weights(region->owner) : region->owner == owner) {
				region->trust = GB_TRUST_WEIGHTS;
				gb_rebalance_soon(dev);
			}
		}
	}
	gb_unlock(&gb_core_lock);
}

void gb_certify_weights(const void *owner)
{
	certify(owner, NULL);
}

void gb_certify_weights_if(bool (*holds_weights)(const void *owner))
{
	certify(NULL, holds_weights);
}
