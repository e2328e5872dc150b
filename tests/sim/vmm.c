/* Virtual memory management. No call here needs a context or waits for the GPU. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sim/memory.h"

struct sim_handle {
	struct sim_object object;
	struct sim_pages pages;
	CUmemAllocationProp prop;
	unsigned int references, mappings;
	CUdeviceptr lossy; /* where another GPU has it mapped, if it is SIM_LIAR's */
};

static struct gb_rangemap reservations;

struct gb_range *sim_reservation_of(CUdeviceptr addr)
{
	return gb_rangemap_find(&reservations, addr, 1);
}

static bool in_granules(CUdeviceptr addr, size_t size)
{
	return size && addr % SIM_GRANULE == 0 && size % SIM_GRANULE == 0;
}

/* The real driver is reported to need this call, which Docker's default profile refuses. */
static bool numa_is_blocked(void)
{
	return syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0) && errno == EPERM;
}

static CUresult locate(const CUmemAllocationProp *prop, int *device)
{
	int version = sim_settings()->driver_version;

	if (!prop || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED)
		return CUDA_ERROR_INVALID_VALUE;
	*device = SIM_HOST;
	switch (prop->location.type) {
	case CU_MEM_LOCATION_TYPE_DEVICE:
		*device = prop->location.id;
		return sim_device_exists(*device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
	case CU_MEM_LOCATION_TYPE_HOST_NUMA:
		return version >= 12020 && !prop->location.id && !numa_is_blocked() ?
			       CUDA_SUCCESS :
			       CUDA_ERROR_INVALID_VALUE;
	case CU_MEM_LOCATION_TYPE_HOST:
		return version >= 13000 && !prop->requestedHandleTypes ? CUDA_SUCCESS :
									 CUDA_ERROR_INVALID_VALUE;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags which)
{
	SIM_ENTER(0);
	int device;
	CUresult err = size ? locate(prop, &device) : CUDA_ERROR_INVALID_VALUE;

	(void)which;
	if (!err)
		*size = SIM_GRANULE;
	return err;
}

CUresult cuMemAddressReserve(CUdeviceptr *addr, size_t size, size_t align, CUdeviceptr at,
			     unsigned long long flags)
{
	SIM_ENTER(SIM_CREATES);
	struct gb_range range = { 0, size }, *kept;

	/* @at is only a hint. */
	if (!addr || flags || !in_granules(at, size) || (align & (align - 1)))
		return CUDA_ERROR_INVALID_VALUE;
	range.start = sim_space_get(size, max_size(align, SIM_GRANULE));
	if (!range.start)
		return CUDA_ERROR_OUT_OF_MEMORY;
	kept = sim_duplicate(&range, sizeof(range));
	if (!gb_rangemap_add(&reservations, kept))
		sim_die("a reservation was unmapped behind the driver's back");
	sim_live++;
	*addr = range.start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t size)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct gb_range *range = sim_reservation_of(addr);

	if (!range || range->start != addr || range->size != size || sim_span_find(addr, size))
		return CUDA_ERROR_INVALID_VALUE;
	gb_rangemap_remove(&reservations, range);
	free(range);
	sim_space_put(addr, size);
	sim_live--;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	SIM_ENTER(SIM_CREATES);
	struct sim_handle *created;
	struct sim_pages pages;
	int device;
	CUresult err = locate(prop, &device);

	if (err)
		return err;
	if (!handle || flags || !in_granules(0, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (device == SIM_HOST && sim_usage_of(SIM_HOST)->now + size > sim_settings()->driver_ram)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (!sim_pages_get(&pages, device, size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	created = sim_object_new(SIM_OBJECT_HANDLE, sizeof(*created), true);
	created->pages = pages;
	created->prop = *prop;
	created->references = 1;
	*handle = (CUmemGenericAllocationHandle)created;
	return CUDA_SUCCESS;
}

static struct sim_handle *find_handle(CUmemGenericAllocationHandle value)
{
	struct sim_handle *handle = sim_object_find(SIM_OBJECT_HANDLE, (void *)value);

	return handle && handle->references ? handle : NULL;
}

static void free_if_unused(struct sim_handle *handle)
{
	if (handle->references || handle->mappings)
		return;
	sim_pages_put(&handle->pages);
	sim_object_free(handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct sim_handle *found = find_handle(handle);

	if (!found)
		return CUDA_ERROR_INVALID_VALUE;
	found->references--;
	free_if_unused(found);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	SIM_ENTER(0);
	struct sim_span *span = sim_span_find((CUdeviceptr)addr, 1);

	if (!handle || !span || !span->handle)
		return CUDA_ERROR_INVALID_VALUE;
	span->handle->references++;
	*handle = (CUmemGenericAllocationHandle)span->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
						CUmemGenericAllocationHandle handle)
{
	SIM_ENTER(0);
	struct sim_handle *found = find_handle(handle);

	if (!prop || !found)
		return CUDA_ERROR_INVALID_VALUE;
	*prop = found->prop;
	return CUDA_SUCCESS;
}

static CUresult export_fd(void *shared, const struct sim_pages *pages)
{
	if (!shared)
		return CUDA_ERROR_INVALID_VALUE;
	*(int *)shared = sim_pages_export(pages);
	return *(int *)shared < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	SIM_ENTER(0);
	struct sim_handle *found = find_handle(handle);

	if (!found || flags || !(found->prop.requestedHandleTypes & type))
		return CUDA_ERROR_INVALID_VALUE;
	return export_fd(shared, &found->pages);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
					CUmemAllocationHandleType type)
{
	SIM_ENTER(SIM_CREATES);
	struct sim_handle *created;
	struct sim_pages pages;

	if (!handle || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    !sim_pages_import(&pages, (int)(uintptr_t)shared))
		return CUDA_ERROR_INVALID_VALUE;
	created = sim_object_new(SIM_OBJECT_HANDLE, sizeof(*created), true);
	created->pages = pages;
	created->references = 1;
	*handle = (CUmemGenericAllocationHandle)created;
	return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *shared, CUdeviceptr addr, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	SIM_ENTER(SIM_CONTEXT);

	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags || !sim_is_addressable(addr, size))
		return CUDA_ERROR_INVALID_VALUE;
	/* This one can only be closed. */
	return export_fd(shared, &(struct sim_pages){ 0 });
}

CUresult cuMemMap(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	SIM_ENTER(SIM_CREATES);
	struct gb_range *reservation = sim_reservation_of(addr);
	struct sim_handle *found = find_handle(handle);

	if (!found || flags || !in_granules(addr, size) || !reservation ||
	    size > reservation->start + reservation->size - addr || sim_span_find(addr, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || size != found->pages.size)
		return CUDA_ERROR_NOT_SUPPORTED;
	sim_pages_map(&found->pages, addr, PROT_NONE);
	sim_span_add(SIM_SPAN_MAPPING, addr, size, found->pages.device)->handle = found;
	found->mappings++;
	return CUDA_SUCCESS;
}

/* Whether the bytes are whole mappings, with no gap. */
static bool is_run_of_mappings(CUdeviceptr addr, size_t size)
{
	size_t done = 0;

	while (done < size) {
		struct sim_span *span = sim_span_find(addr + done, 1);

		if (!span || !span->handle || span->range.start != addr + done)
			return false;
		done += span->range.size;
	}
	return size && done == size;
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t size)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct sim_span *span;

	if (!is_run_of_mappings(addr, size))
		return CUDA_ERROR_INVALID_VALUE;
	sim_space_clear(addr, size);
	while ((span = sim_span_find(addr, size))) {
		span->handle->mappings--;
		span->handle->lossy = 0;
		free_if_unused(span->handle);
		sim_span_remove(span);
	}
	return CUDA_SUCCESS;
}

/* The protection that @desc asks for, or -1. All devices share one set of page tables here. */
static int protection_of(const CUmemAccessDesc *desc, size_t count)
{
	int prot = PROT_NONE;

	for (size_t i = 0; i < count; i++) {
		if (desc[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		    !sim_device_exists(desc[i].location.id))
			return -1;
		if (desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
			prot |= PROT_READ | PROT_WRITE;
		else if (desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READ)
			prot |= PROT_READ;
		else if (desc[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
			return -1;
	}
	return prot;
}

static bool may_have_access(CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc,
			    size_t count)
{
	for (CUdeviceptr at = addr; at < addr + size; at += SIM_GRANULE)
		for (size_t i = 0; i < count; i++)
			if (desc[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
			    !sim_can_reach(desc[i].location.id, sim_span_find(at, 1)->device))
				return false;
	return true;
}

void sim_lose_peer_writes(void)
{
	if (sim_settings()->liar == SIM_MAX_GPUS)
		return;
	sim_for_each(struct sim_handle, handle, SIM_OBJECT_HANDLE)
		if (handle->lossy)
			*(uint64_t *)(handle->lossy + handle->pages.size / 2) = 0;
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
	SIM_ENTER(SIM_CREATES);
	int prot = desc && count ? protection_of(desc, count) : -1;

	if (prot < 0 || !is_run_of_mappings(addr, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (!may_have_access(addr, size, desc, count))
		return CUDA_ERROR_INVALID_DEVICE;
	if (mprotect((void *)addr, size, prot))
		return CUDA_ERROR_OUT_OF_MEMORY;
	for (CUdeviceptr at = addr; at < addr + size;) {
		struct sim_span *span = sim_span_find(at, 1);

		span->accessible = prot != PROT_NONE;
		for (size_t i = 0; i < count; i++)
			if (desc[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE && desc[i].flags)
				span->readers |= 1U << desc[i].location.id;
		if (span->device == (int)sim_settings()->liar &&
		    span->readers != 1U << span->device)
			span->handle->lossy = at;
		at += span->range.size;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr addr)
{
	SIM_ENTER(0);
	struct sim_span *span = sim_span_find(addr, 1);

	if (!flags || !location || !sim_device_exists(location->id) || !span || !span->handle)
		return CUDA_ERROR_INVALID_VALUE;
	*flags = span->readers >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE :
						     CU_MEM_ACCESS_FLAGS_PROT_NONE;
	return CUDA_SUCCESS;
}
