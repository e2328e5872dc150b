#include "alloc/handles.h"

#include <stdlib.h>

#include "alloc/capacity.h"
#include "alloc/fixed.h"
#include "alloc/ipc.h"
#include "alloc/native.h"
#include "balance/holdings.h"
#include "balance/reserve.h"
#include "base/log.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "memory/vmm_mappings.h"

/*
 * Moving changes the driver's handle. So memory that has to be movable is a proxy: the program
 * names it by the address of this struct, and the shim holds the driver's one reference. It moves
 * only while it has a single mapping, which its own GPU alone has been given access to.
 */
struct memory {
	struct gb_range key;	   /* the program's name for it */
	CUmemAllocationProp prop;  /* as asked for */
	struct gb_backing backing; /* out of date while @region has it */
	struct gb_region *region;
	struct gb_device *dev;
	unsigned int references, mappings;
	bool proxy, pinned;
	bool fixed; /* in RAM on purpose */
};

struct mapping {
	struct gb_range range;
	struct memory *memory;
	struct gb_vmm_mapping disguise; /* listed if the memory is disguised */
};

static struct gb_rangemap memories, mappings;

static struct memory *find_memory(CUmemGenericAllocationHandle handle)
{
	struct gb_range *key = gb_rangemap_find(&memories, handle, 1);

	return key ? container_of(key, struct memory, key) : NULL;
}

static struct mapping *as_mapping(struct gb_range *range)
{
	return range ? container_of(range, struct mapping, range) : NULL;
}

#define for_each_mapping(pos, from, end)                                                       \
	for (struct mapping *pos = as_mapping(gb_rangemap_first(&mappings, from, end)); (pos); \
	     (pos) = as_mapping(                                                               \
		     gb_rangemap_first(&mappings, (pos)->range.start + (pos)->range.size, end)))

static size_t in_vram(const struct memory *memory)
{
	return memory->backing.tier == &gb_tier_vram ? memory->backing.size : 0;
}

/* Whether the program takes it for VRAM, while the driver may call it host memory. */
static bool is_disguised(const struct memory *memory)
{
	return memory->proxy || !in_vram(memory);
}

static void let_move(struct memory *memory, const struct gb_range *at)
{
	if (!memory->proxy || memory->pinned || memory->region ||
	    at->size != memory->backing.size || gb_device_current() != memory->dev)
		return;
	memory->region = gb_region_borrow(memory->dev, at->start, &memory->backing);
	if (memory->region)
		memory->dev->native -= in_vram(memory);
}

static void hold_still(struct memory *memory)
{
	if (!memory->region)
		return;
	memory->backing = gb_region_return(memory->region);
	memory->region = NULL;
	memory->dev->native += in_vram(memory);
}

/* Returns the driver's handle, which stays valid from now on. */
static CUmemGenericAllocationHandle pin(struct memory *memory)
{
	hold_still(memory);
	memory->pinned = true;
	return memory->backing.handle;
}

static void free_if_unused(struct memory *memory)
{
	if (memory->references || memory->mappings)
		return;
	if (find_memory(memory->key.start) == memory)
		gb_rangemap_remove(&memories, &memory->key);
	if (memory->proxy)
		gb_cu.cuMemRelease(memory->backing.handle);
	memory->dev->native -= in_vram(memory);
	memory->dev->fixed_ram -= memory->fixed ? memory->backing.size : 0;
	gb_uncharge(memory->dev, &memory->backing);
	gb_holdings_changed(memory->dev);
	free(memory);
}

static bool track(struct memory *memory)
{
	uint64_t name = memory->proxy ? (uintptr_t)memory : memory->backing.handle;
	struct memory *older = find_memory(name);

	/* The driver may reuse the value of a handle that was released but is still mapped. */
	if (older)
		gb_rangemap_remove(&memories, &older->key);
	memory->key = (struct gb_range){ name, 1 };
	if (!gb_rangemap_add(&memories, &memory->key))
		return false;
	memory->references = 1;
	memory->dev->native += in_vram(memory);
	memory->dev->fixed_ram += memory->fixed ? memory->backing.size : 0;
	gb_charge(memory->dev, &memory->backing);
	return true;
}

static bool reserve_vram(struct gb_device *dev, size_t size)
{
	return gb_vram_has_room(dev, size) ||
	       gb_reserve(dev, (struct gb_need){ .place = GB_VRAM,
						 .size = size,
						 .use_slack = true,
						 .optional = size <= gb_ram_room(dev) });
}

static CUresult create(struct memory *memory, unsigned long long flags)
{
	struct gb_backing *backing = &memory->backing;
	struct gb_device *dev = memory->dev;
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (memory->fixed || !gb_vram_has_room(dev, backing->size)) {
		CUresult lost = gb_context_error();

		if (lost)
			return lost;
	}
	if (!memory->fixed && reserve_vram(dev, backing->size)) {
		backing->tier = &gb_tier_vram;
		err = gb_cu.cuMemCreate(&backing->handle, backing->size, &memory->prop, flags);
	}

	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_reserve(dev, (struct gb_need){ .place = GB_RAM, .size = backing->size });
	/* Also if it is to be shareable: PyTorch asks that for all, and shares few. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY && gb_driver_ram_has_room(dev, backing->size)) {
		backing->tier = &gb_tier_driver;
		err = gb_tier_driver.create(backing);
	}
	/* Without the shim, the program could have had the VRAM that the headroom keeps free. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY && gb_headroom_is_lean && !memory->fixed) {
		backing->tier = &gb_tier_vram;
		err = gb_cu.cuMemCreate(&backing->handle, backing->size, &memory->prop, flags);
	}
	return err;
}

static CUresult create_tracked(struct gb_device *dev, CUmemGenericAllocationHandle *handle,
			       size_t size, const CUmemAllocationProp *prop,
			       unsigned long long flags, const struct gb_hint *hint)
{
	struct memory *memory = malloc(sizeof(*memory));
	CUresult err;

	if (!memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	gb_device_refresh(dev);
	*memory = (struct memory){ .prop = *prop,
				   .backing = { .dev = dev->ordinal, .size = size },
				   .dev = dev,
				   .proxy = gb_must_be_movable(dev, size, hint),
				   .fixed = gb_claim_of(hint) == GB_CLAIM_NONE };
	err = create(memory, flags);
	if (!err && !track(memory)) {
		gb_cu.cuMemRelease(memory->backing.handle);
		err = CUDA_ERROR_OUT_OF_MEMORY;
	}
	if (err == CUDA_ERROR_OUT_OF_MEMORY && memory->fixed)
		gb_fixed_refuse(dev, size);
	else if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_refuse(dev, size, hint);
	if (err)
		free(memory);
	else
		*handle = memory->key.start;
	gb_holdings_changed(dev);
	return err;
}

CUresult gb_handle_create(CUmemGenericAllocationHandle *handle, size_t size,
			  const CUmemAllocationProp *prop, unsigned long long flags,
			  const struct gb_hint *hint)
{
	struct gb_device *dev;
	CUresult err;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	/* Host-located memory is the program's own affair, and bad arguments are the driver's. */
	if (dev && handle && prop && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
	    prop->location.id == dev->ordinal && size && size % dev->granule == 0)
		err = create_tracked(dev, handle, size, prop, flags, hint);
	else
		err = gb_cu.cuMemCreate(handle, size, prop, flags);
	gb_unlock(&gb_core_lock);
	return err;
}

/* Whoever asks gets the driver's own handle, which every call of the driver's can take. */
CUresult gb_handle_retain(CUmemGenericAllocationHandle *handle, void *addr)
{
	struct mapping *mapping;
	struct memory *memory;
	CUresult err;

	gb_lock(&gb_core_lock);
	mapping = as_mapping(gb_rangemap_find(&mappings, (CUdeviceptr)addr, 1));
	if (mapping)
		pin(mapping->memory);
	/* To the program a region is cuMemAlloc memory, which has no handle, and it may move. */
	if (gb_region_find((CUdeviceptr)addr))
		err = CUDA_ERROR_INVALID_VALUE;
	else
		err = gb_cu.cuMemRetainAllocationHandle(handle, addr);
	memory = err ? NULL : find_memory(*handle);
	if (memory)
		memory->references++;
	gb_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_release(CUmemGenericAllocationHandle handle)
{
	struct memory *memory;
	CUresult err;

	gb_lock(&gb_core_lock);
	memory = find_memory(handle);
	if (memory && memory->proxy)
		err = memory->references ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
	else
		err = gb_cu.cuMemRelease(handle);
	if (!err && memory && memory->references) {
		memory->references--;
		free_if_unused(memory);
	}
	gb_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle)
{
	CUresult err = CUDA_SUCCESS;
	struct memory *memory;

	gb_lock(&gb_core_lock);
	memory = find_memory(handle);
	if (!memory || !is_disguised(memory))
		err = gb_cu.cuMemGetAllocationPropertiesFromHandle(prop, handle);
	else if (prop)
		*prop = memory->prop;
	else
		err = CUDA_ERROR_INVALID_VALUE;
	gb_unlock(&gb_core_lock);
	return err;
}

/* What the shim has put in the place of the program's memory was not made to be shared. */
static bool needs_replacing(const struct memory *memory, CUmemAllocationHandleType type)
{
	return memory->region && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
	       (memory->prop.requestedHandleTypes & type) &&
	       (memory->region->has_moved || !in_vram(memory));
}

CUresult gb_handle_export(void *shared, CUmemGenericAllocationHandle handle,
			  CUmemAllocationHandleType type, unsigned long long flags)
{
	struct memory *memory;
	CUresult err;

	gb_lock(&gb_core_lock);
	memory = find_memory(handle);
	if (memory && needs_replacing(memory, type))
		gb_share(memory->region);
	err = gb_cu.cuMemExportToShareableHandle(shared, memory ? pin(memory) : handle, type,
						 flags);
	if (err && memory && is_disguised(memory))
		gb_error("this memory cannot be shared with another process, because it has "
			 "spilled; allocate it before the card fills, or share a copy");
	gb_unlock(&gb_core_lock);
	return err;
}

/* On failure nothing is mapped: memory whose mapping went unseen could be released under it. */
static CUresult map_tracked(struct memory *memory, CUdeviceptr addr, size_t size, size_t offset,
			    unsigned long long flags)
{
	struct mapping *mapping = malloc(sizeof(*mapping));
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	if (memory->mappings)
		pin(memory);
	if (mapping)
		err = gb_cu.cuMemMap(addr, size, offset, memory->backing.handle, flags);
	if (err)
		goto free_mapping;

	*mapping = (struct mapping){ { addr, size },
				     memory,
				     { { addr, size }, memory->dev->ordinal } };
	if (!gb_rangemap_add(&mappings, &mapping->range))
		goto unmap;
	if (!is_disguised(memory) || gb_vmm_mapping_add(&mapping->disguise)) {
		memory->mappings++;
		return CUDA_SUCCESS;
	}
	gb_rangemap_remove(&mappings, &mapping->range);
unmap:
	gb_cu.cuMemUnmap(addr, size);
	err = CUDA_ERROR_OUT_OF_MEMORY;
free_mapping:
	free(mapping);
	return err;
}

CUresult gb_handle_map(CUdeviceptr addr, size_t size, size_t offset,
		       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct memory *memory;
	CUresult err;

	gb_lock(&gb_core_lock);
	memory = find_memory(handle);
	if (memory && (memory->references || memory->proxy))
		err = map_tracked(memory, addr, size, offset, flags);
	else
		err = gb_cu.cuMemMap(addr, size, offset, handle, flags);
	gb_unlock(&gb_core_lock);
	return err;
}

/* The access that a move gives to the memory's new place. */
static bool is_plain_access(const struct memory *memory, const CUmemAccessDesc *desc, size_t count)
{
	return count == 1 && desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
	       desc->location.id == memory->dev->ordinal &&
	       desc->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

CUresult gb_handle_set_access(CUdeviceptr addr, size_t size, const CUmemAccessDesc *desc,
			      size_t count)
{
	CUresult err;

	gb_lock(&gb_core_lock);
	err = gb_cu.cuMemSetAccess(addr, size, desc, count);
	for_each_mapping(mapping, addr, err ? addr : addr + size) {
		if (is_plain_access(mapping->memory, desc, count))
			let_move(mapping->memory, &mapping->range);
		else
			pin(mapping->memory);
	}
	gb_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_unmap(CUdeviceptr addr, size_t size)
{
	struct mapping *mapping;
	CUresult err;

	gb_lock(&gb_core_lock);
	err = gb_cu.cuMemUnmap(addr, size);
	/* One call may unmap many handles. */
	while (!err && (mapping = as_mapping(gb_rangemap_find(&mappings, addr, size)))) {
		gb_rangemap_remove(&mappings, &mapping->range);
		if (is_disguised(mapping->memory))
			gb_vmm_mapping_remove(&mapping->disguise);
		hold_still(mapping->memory);
		mapping->memory->mappings--;
		free_if_unused(mapping->memory);
		free(mapping);
	}
	gb_unlock(&gb_core_lock);
	return err;
}

void gb_handles_pin(CUdeviceptr addr, size_t size)
{
	gb_lock(&gb_core_lock);
	for_each_mapping(mapping, addr, addr + size)
		pin(mapping->memory);
	gb_unlock(&gb_core_lock);
}

void gb_handles_forget_context(CUcontext ctx)
{
	for_each_mapping(mapping, 0, UINT64_MAX)
		if (mapping->memory->region && mapping->memory->region->ctx == ctx)
			hold_still(mapping->memory);
}
