#include "core/handles.h"

#include <stdlib.h>

#include "core/capacity.h"
#include "core/ram.h"
#include "core/rebalance.h"

struct memory {
	struct gb_range key; /* the handle's value */
	struct gb_backing backing;
	struct gb_device *dev;
	unsigned int users; /* references and mappings */
};

struct mapping {
	struct gb_range range;
	struct memory *memory;
};

static struct gb_rangemap memories, mappings;

static struct memory *find_memory(CUmemGenericAllocationHandle handle)
{
	struct gb_range *key = gb_rangemap_find(&memories, handle, 1);

	return key ? container_of(key, struct memory, key) : NULL;
}

static void put_memory(struct memory *memory)
{
	if (--memory->users)
		return;
	if (find_memory(memory->key.start) == memory)
		gb_rangemap_remove(&memories, &memory->key);
	if (memory->backing.tier == &gb_tier_vram)
		memory->dev->native -= memory->backing.size;
	gb_uncharge(memory->dev, memory->backing.tier, memory->backing.size);
	gb_holdings_changed(memory->dev);
	free(memory);
}

static bool track(struct memory *memory)
{
	struct memory *older = find_memory(memory->backing.handle);

	/* The driver may reuse the value of a handle that was released but is still mapped. */
	if (older)
		gb_rangemap_remove(&memories, &older->key);
	memory->key = (struct gb_range){ memory->backing.handle, 1 };
	if (!gb_rangemap_add(&memories, &memory->key))
		return false;
	memory->users = 1;
	if (memory->backing.tier == &gb_tier_vram)
		memory->dev->native += memory->backing.size;
	gb_charge(memory->dev, memory->backing.tier, memory->backing.size);
	return true;
}

static void displace(struct gb_device *dev, size_t size)
{
	struct gb_hint scratch = { .size = size };
	struct gb_region *stand_in;

	if (size > dev->budget)
		return;
	stand_in = gb_region_new(dev, size, &scratch);
	if (stand_in)
		gb_make_room(stand_in, true);
	free(stand_in);
}

static CUresult create(struct gb_backing *backing, struct gb_device *dev,
		       const CUmemAllocationProp *prop, unsigned long long flags)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	gb_device_refresh(dev);
	if (!gb_vram_has_room(dev, backing->size))
		displace(dev, backing->size);
	if (gb_vram_has_room(dev, backing->size)) {
		backing->tier = &gb_tier_vram;
		err = gb_cu.cuMemCreate(&backing->handle, backing->size, prop, flags);
	}

	/* llama.cpp aborts if its pool cannot grow. RAM will do, unless the handle is to be shared.
	 */
	if (err == CUDA_ERROR_OUT_OF_MEMORY && !prop->requestedHandleTypes &&
	    gb_driver_ram_has_room(dev, backing->size)) {
		backing->tier = &gb_tier_driver;
		err = gb_tier_driver.create(backing);
	}
	return err;
}

static CUresult create_tracked(struct gb_device *dev, CUmemGenericAllocationHandle *handle,
			       size_t size, const CUmemAllocationProp *prop,
			       unsigned long long flags)
{
	struct memory *memory = calloc(1, sizeof(*memory));
	CUresult err;

	if (!memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory->dev = dev;
	memory->backing = (struct gb_backing){ .dev = dev->ordinal, .size = size };
	err = create(&memory->backing, dev, prop, flags);
	if (!err && !track(memory)) {
		gb_cu.cuMemRelease(memory->backing.handle);
		err = CUDA_ERROR_OUT_OF_MEMORY;
	}
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		gb_refuse(dev, size);
	if (err)
		free(memory);
	else
		*handle = memory->backing.handle;
	gb_holdings_changed(dev);
	return err;
}

CUresult gb_handle_create(CUmemGenericAllocationHandle *handle, size_t size,
			  const CUmemAllocationProp *prop, unsigned long long flags)
{
	struct gb_device *dev;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	dev = gb_device_current();
	/* Host-located memory is the program's own affair, and bad arguments are the driver's. */
	if (dev && handle && prop && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
	    prop->location.id == dev->ordinal && size && size % dev->granule == 0)
		err = create_tracked(dev, handle, size, prop, flags);
	else
		err = gb_cu.cuMemCreate(handle, size, prop, flags);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_retain(CUmemGenericAllocationHandle *handle, void *addr)
{
	struct memory *memory;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	/* To the program a region is cuMemAlloc memory, which has no handle, and it may move. */
	if (gb_region_find((CUdeviceptr)addr))
		err = CUDA_ERROR_INVALID_VALUE;
	else
		err = gb_cu.cuMemRetainAllocationHandle(handle, addr);
	memory = err ? NULL : find_memory(*handle);
	if (memory)
		memory->users++;
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_release(CUmemGenericAllocationHandle handle)
{
	struct memory *memory;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	err = gb_cu.cuMemRelease(handle);
	memory = err ? NULL : find_memory(handle);
	if (memory)
		put_memory(memory);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

/* If this fails, the memory goes uncounted once it is released; the mapping still works. */
static void add_mapping(struct memory *memory, CUdeviceptr addr, size_t size)
{
	struct mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return;
	*mapping = (struct mapping){ { addr, size }, memory };
	if (gb_rangemap_add(&mappings, &mapping->range))
		memory->users++;
	else
		free(mapping);
}

CUresult gb_handle_map(CUdeviceptr addr, size_t size, size_t offset,
		       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct memory *memory;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	err = gb_cu.cuMemMap(addr, size, offset, handle, flags);
	memory = err ? NULL : find_memory(handle);
	if (memory)
		add_mapping(memory, addr, size);
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}

CUresult gb_handle_unmap(CUdeviceptr addr, size_t size)
{
	struct gb_range *range;
	CUresult err;

	pthread_mutex_lock(&gb_core_lock);
	err = gb_cu.cuMemUnmap(addr, size);
	/* One call may unmap many handles. */
	while (!err && (range = gb_rangemap_find(&mappings, addr, size))) {
		struct mapping *mapping = container_of(range, struct mapping, range);

		gb_rangemap_remove(&mappings, range);
		put_memory(mapping->memory);
		free(mapping);
	}
	pthread_mutex_unlock(&gb_core_lock);
	return err;
}
