/*
 * Stream-ordered allocation. A pool's VRAM is a figure: freed bytes can be used again at once, and
 * go back to the device only when their free has run and the pool is over its threshold.
 */
#include <sys/mman.h>

#include "sim/memory.h"
#include "sim/stream.h"

struct CUmemPoolHandle_st {
	struct sim_object object;
	CUdevice dev;
	bool preset;
	size_t limit;
	cuuint64_t reserved, used, threshold;
	size_t freeing; /* by frees that have not run yet */
};

static CUmemoryPool new_pool(CUdevice dev, bool preset, size_t limit)
{
	CUmemoryPool pool = sim_object_new(SIM_OBJECT_POOL, sizeof(*pool), !preset);

	pool->dev = dev;
	pool->preset = preset;
	pool->limit = limit ? limit : sim_settings()->vram;
	return pool;
}

static CUmemoryPool preset_of(CUdevice dev)
{
	sim_for_each(struct CUmemPoolHandle_st, pool, SIM_OBJECT_POOL)
		if (pool->preset && pool->dev == dev)
			return pool;
	return new_pool(dev, true, 0);
}

static void trim(CUmemoryPool pool, size_t keep)
{
	size_t needed = round_up(pool->used + pool->freeing, SIM_GRANULE);
	size_t excess = round_down(sub_floor(pool->reserved, max_size(needed, keep)), SIM_GRANULE);

	pool->reserved -= excess;
	sim_usage_of(pool->dev)->now -= excess;
}

void sim_pools_waited(void)
{
	sim_for_each(struct CUmemPoolHandle_st, pool, SIM_OBJECT_POOL)
		trim(pool, pool->threshold);
}

static CUresult get_preset(CUmemoryPool *pool, CUdevice dev)
{
	if (!pool || !sim_device_exists(dev))
		return pool ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
	*pool = preset_of(dev);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice dev)
{
	SIM_ENTER(SIM_UNSAFE | SIM_INFALLIBLE);

	return get_preset(pool, dev);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev)
{
	SIM_ENTER(SIM_UNSAFE | SIM_INFALLIBLE);

	return get_preset(pool, dev);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
	SIM_ENTER(SIM_CREATES);

	if (!pool || !props || props->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    props->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    !sim_device_exists(props->location.id))
		return CUDA_ERROR_INVALID_VALUE;
	*pool = new_pool(props->location.id, false, props->maxSize);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	SIM_ENTER(SIM_INFALLIBLE);

	if (!sim_object_find(SIM_OBJECT_POOL, pool) || pool->preset)
		return CUDA_ERROR_INVALID_VALUE;
	if (pool->used || pool->freeing)
		sim_die("destroying a pool that is in use is not simulated");
	trim(pool, 0);
	sim_object_free(pool);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
	SIM_ENTER(SIM_UNSAFE | SIM_INFALLIBLE);

	if (!sim_object_find(SIM_OBJECT_POOL, pool))
		return CUDA_ERROR_INVALID_VALUE;
	trim(pool, keep);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
	SIM_ENTER(0);

	if (!sim_object_find(SIM_OBJECT_POOL, pool) || attr != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		return CUDA_ERROR_INVALID_VALUE;
	pool->threshold = *(cuuint64_t *)value;
	return CUDA_SUCCESS;
}

/* A simulated kernel can reach any memory. */
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *desc, size_t count)
{
	SIM_ENTER(0);

	for (size_t i = 0; i < count; i++)
		if (!desc || !sim_device_exists(desc[i].location.id))
			return CUDA_ERROR_INVALID_VALUE;
	return sim_object_find(SIM_OBJECT_POOL, pool) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
	SIM_ENTER(SIM_UNSAFE | SIM_INFALLIBLE);
	bool used = attr == CU_MEMPOOL_ATTR_USED_MEM_CURRENT;

	if (!sim_object_find(SIM_OBJECT_POOL, pool) ||
	    (!used && attr != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
		return CUDA_ERROR_INVALID_VALUE;
	*(cuuint64_t *)value = used ? pool->used : pool->reserved;
	return CUDA_SUCCESS;
}

static CUresult alloc_in(CUmemoryPool pool, CUdeviceptr *addr, size_t size)
{
	size_t taken = round_up(size, SIM_ALIGNMENT);
	size_t needed = max_size(pool->reserved, round_up(pool->used + taken, SIM_GRANULE));
	struct sim_span *span;

	if (size > pool->limit || needed > pool->limit ||
	    !sim_usage_add(pool->dev, needed - pool->reserved))
		return CUDA_ERROR_OUT_OF_MEMORY;
	pool->reserved = needed;
	*addr = sim_space_get(taken, SIM_ALIGNMENT);
	if (!*addr)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pool->used += taken;
	span = sim_span_add(SIM_SPAN_POOLED, *addr, size, pool->dev);
	span->pool = pool;
	span->pages = sim_pages_take(taken);
	sim_pages_map(&span->pages, *addr, PROT_READ | PROT_WRITE);
	return CUDA_SUCCESS;
}

/* A graph's memory is mapped from its capture to the end of the context. */
static CUresult alloc_ordered(CUdeviceptr *addr, size_t size, CUmemoryPool pool, CUstream stream)
{
	CUresult err = addr ? sim_stream_use(&stream) : CUDA_ERROR_INVALID_VALUE;

	if (err)
		return err;
	if (!size) {
		*addr = 0;
		return CUDA_SUCCESS;
	}
	if (stream->capture)
		return sim_alloc(SIM_SPAN_GRAPH, addr, size);
	return alloc_in(pool ? pool : preset_of(stream->ctx->dev), addr, size);
}

CUresult cuMemAllocAsync(CUdeviceptr *addr, size_t size, CUstream stream)
{
	SIM_ENTER(SIM_CREATES);

	return alloc_ordered(addr, size, NULL, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *addr, size_t size, CUmemoryPool pool, CUstream stream)
{
	SIM_ENTER(SIM_CREATES);

	if (!sim_object_find(SIM_OBJECT_POOL, pool))
		return CUDA_ERROR_INVALID_VALUE;
	return alloc_ordered(addr, size, pool, stream);
}

static void mark_freed(struct sim_span *span)
{
	span->freed = true;
	if (span->pool) {
		span->pool->used -= span->pages.size;
		span->pool->freeing += span->pages.size;
	}
}

static void run_free(void *data)
{
	struct sim_span *span = sim_span_find(*(CUdeviceptr *)data, 1);

	if (!span->pool) {
		sim_release(span);
		return;
	}
	span->pool->freeing -= span->pages.size;
	sim_space_put(span->range.start, span->pages.size);
	sim_pages_drop(&span->pages);
	sim_span_remove(span);
}

CUresult sim_pool_free(struct sim_span *span)
{
	CUdeviceptr addr = span->range.start;

	if (span->freed)
		return CUDA_ERROR_INVALID_VALUE;
	mark_freed(span);
	run_free(&addr);
	return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct sim_span *span = sim_span_find(addr, 1);
	CUresult err = sim_stream_use(&stream);

	if (err || !addr)
		return err;
	if (!span || span->range.start != addr || span->freed)
		return CUDA_ERROR_INVALID_VALUE;
	if (stream->capture)
		return span->kind == SIM_SPAN_GRAPH ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
	if (span->kind != SIM_SPAN_POOLED && span->kind != SIM_SPAN_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	mark_freed(span);
	sim_submit(stream, run_free, sim_duplicate(&addr, sizeof(addr)), sizeof(addr));
	return CUDA_SUCCESS;
}
