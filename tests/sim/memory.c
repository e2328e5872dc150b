/* The table of spans, and the memory that belongs to a context: allocated or registered. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/memory.h"
#include "sim/stream.h"

static struct gb_rangemap spans;

struct sim_span *sim_span_add(enum sim_span_kind kind, CUdeviceptr addr, size_t size, int device)
{
	static uint64_t last_id;
	struct sim_span *span = sim_zalloc(sizeof(*span));

	*span = (struct sim_span){
		.range = { addr, size },
		.kind = kind,
		.id = ++last_id,
		.device = device,
		.ctx = kind == SIM_SPAN_MAPPING || kind == SIM_SPAN_POOLED ? NULL : sim_context(),
		.accessible = kind != SIM_SPAN_MAPPING,
	};
	if (!gb_rangemap_add(&spans, &span->range))
		sim_die("%#llx was unmapped while it was still registered", addr);
	sim_live++;
	return span;
}

void sim_span_remove(struct sim_span *span)
{
	gb_rangemap_remove(&spans, &span->range);
	sim_live--;
	free(span);
}

struct sim_span *sim_span_find(CUdeviceptr addr, size_t size)
{
	struct gb_range *range = gb_rangemap_find(&spans, addr, size);

	return range ? container_of(range, struct sim_span, range) : NULL;
}

bool sim_is_addressable(CUdeviceptr addr, size_t size)
{
	struct sim_span *span = sim_span_find(addr, 1);

	while (span && span->accessible) {
		CUdeviceptr end = span->range.start + span->range.size;

		if (size <= end - addr)
			return true;
		if (span->kind != SIM_SPAN_MAPPING)
			break;
		span = sim_span_find(end, 1);
		if (span && span->kind != SIM_SPAN_MAPPING)
			break;
	}
	return false;
}

/* Memory that is registered behind a device address counts as host-located cuMemCreate does. */
static void count_registration(const struct sim_span *span, bool add)
{
	struct sim_usage *usage = sim_usage_of(SIM_HOST);

	if (span->kind != SIM_SPAN_REGISTERED || !sim_reservation_of(span->range.start))
		return;
	usage->now += add ? span->range.size : -span->range.size;
	usage->peak = max_size(usage->peak, usage->now);
}

void sim_release(struct sim_span *span)
{
	count_registration(span, false);
	/* An imported buffer has no pages of its own. */
	if (span->on_heap) {
		free((void *)span->range.start);
		sim_usage_of(span->device)->now -= SIM_ALIGNMENT;
	} else if (span->pages.size) {
		sim_space_put(span->range.start, span->pages.size);
		sim_pages_put(&span->pages);
	} else if (span->kind != SIM_SPAN_REGISTERED) {
		sim_space_put(span->range.start, span->range.size);
	}
	sim_span_remove(span);
}

/* Unlike cuMemUnmap, the frees wait for the GPU. */
static CUresult wait_and_release(CUdeviceptr addr, enum sim_span_kind kind, CUresult unknown)
{
	struct sim_span *span = sim_span_find(addr, 1);

	if (!span || span->freed || span->kind != kind || span->range.start != addr)
		return unknown;
	sim_run_context(span->ctx);
	if (span->ctx->fault)
		return span->ctx->fault;
	sim_release(span);
	return CUDA_SUCCESS;
}

void sim_drop_memory(CUcontext ctx)
{
	struct gb_range *range;

	for (uint64_t at = 0; (range = gb_rangemap_next(&spans, at));) {
		struct sim_span *span = container_of(range, struct sim_span, range);

		at = range->start + range->size;
		if (span->ctx == ctx)
			sim_release(span);
	}
}

/* With a mapping each, a program's many tiny allocations would exceed the kernel's limit. */
static CUresult alloc_tiny(enum sim_span_kind kind, CUdeviceptr *addr, size_t size)
{
	void *memory;

	if (!sim_usage_add(sim_context()->dev, SIM_ALIGNMENT))
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory = aligned_alloc(SIM_ALIGNMENT, SIM_ALIGNMENT);
	if (!memory)
		sim_die("the host is out of memory");
	*addr = (CUdeviceptr)memset(memory, 0xff, SIM_ALIGNMENT);
	sim_span_add(kind, *addr, size, sim_context()->dev)->on_heap = true;
	return CUDA_SUCCESS;
}

CUresult sim_alloc(enum sim_span_kind kind, CUdeviceptr *addr, size_t size)
{
	size_t unit = size > SIM_GRANULE / 2 ? SIM_GRANULE : SIM_ALIGNMENT;
	struct sim_pages pages;

	if (!addr || !size)
		return CUDA_ERROR_INVALID_VALUE;
	if (size <= SIM_ALIGNMENT)
		return alloc_tiny(kind, addr, size);
	if (size > sim_settings()->vram ||
	    !sim_pages_get(&pages, sim_context()->dev, round_up(size, unit)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*addr = sim_space_get(pages.size, unit);
	if (!*addr) {
		sim_pages_put(&pages);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	sim_pages_map(&pages, *addr, PROT_READ | PROT_WRITE);
	sim_span_add(kind, *addr, size, pages.device)->pages = pages;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *addr, size_t size)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);

	return sim_alloc(SIM_SPAN_DEVICE, addr, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *addr, size_t *pitch, size_t width, size_t rows,
			    unsigned int element)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);
	size_t size;

	if (!pitch || width > INT32_MAX || (element != 4 && element != 8 && element != 16))
		return CUDA_ERROR_INVALID_VALUE;
	*pitch = round_up(width, SIM_ALIGNMENT);
	if (__builtin_mul_overflow(*pitch, rows, &size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	return sim_alloc(SIM_SPAN_DEVICE, addr, size);
}

/* It is always in VRAM here. */
CUresult cuMemAllocManaged(CUdeviceptr *addr, size_t size, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);

	return flags ? sim_alloc(SIM_SPAN_MANAGED, addr, size) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_INFALLIBLE);
	struct sim_span *span = sim_span_find(addr, 1);
	bool managed = span && span->kind == SIM_SPAN_MANAGED;

	if (!addr)
		return CUDA_SUCCESS;
	if (span && span->kind == SIM_SPAN_POOLED && span->range.start == addr)
		return sim_pool_free(span);
	return wait_and_release(addr, managed ? SIM_SPAN_MANAGED : SIM_SPAN_DEVICE,
				CUDA_ERROR_INVALID_VALUE);
}

/* No other process can open it. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr addr)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_span *span = sim_span_find(addr, 1);

	if (!handle || !span || span->kind != SIM_SPAN_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	memcpy(memset(handle, 0, sizeof(*handle)), &span->id, sizeof(span->id));
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *addr, CUipcMemHandle handle, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);

	(void)addr;
	(void)handle;
	(void)flags;
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
	SIM_ENTER(SIM_CONTEXT);

	(void)addr;
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	SIM_ENTER(SIM_CONTEXT);
	CUdevice dev = sim_context()->dev;

	if (avail)
		*avail = sub_floor(sim_settings()->vram,
				   sim_usage_of(dev)->now + sim_shared_others(dev));
	if (total)
		*total = sim_settings()->vram;
	return CUDA_SUCCESS;
}

static CUresult alloc_pinned(void **host, size_t size)
{
	CUdeviceptr addr;

	if (!host || !size)
		return CUDA_ERROR_INVALID_VALUE;
	addr = sim_space_get(size, 0);
	if (!addr)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (mprotect((void *)addr, size, PROT_READ | PROT_WRITE)) {
		sim_space_put(addr, size);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	sim_span_add(SIM_SPAN_PINNED, addr, size, SIM_HOST);
	*host = (void *)addr;
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **host, size_t size, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);

	(void)flags;
	return alloc_pinned(host, size);
}

CUresult cuMemAllocHost_v2(void **host, size_t size)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);

	return alloc_pinned(host, size);
}

CUresult cuMemFreeHost(void *host)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_INFALLIBLE);

	return wait_and_release((CUdeviceptr)host, SIM_SPAN_PINNED, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_CREATES);
	size_t page = round_down((size_t)host, getpagesize());

	(void)flags;
	/* msync fails on addresses that are not mapped. */
	if (!host || !size || msync((void *)page, (size_t)host - page + size, MS_ASYNC))
		return CUDA_ERROR_INVALID_VALUE;
	if (sim_span_find((CUdeviceptr)host, size))
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	count_registration(sim_span_add(SIM_SPAN_REGISTERED, (CUdeviceptr)host, size, SIM_HOST),
			   true);
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *host)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_INFALLIBLE);

	return wait_and_release((CUdeviceptr)host, SIM_SPAN_REGISTERED,
				CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *addr, void *host, unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_span *span = sim_span_find((CUdeviceptr)host, 1);

	if (!addr || flags || !span ||
	    (span->kind != SIM_SPAN_PINNED && span->kind != SIM_SPAN_REGISTERED))
		return CUDA_ERROR_INVALID_VALUE;
	*addr = (CUdeviceptr)host;
	return CUDA_SUCCESS;
}
