#include "memory/sharing.h"

#include "budget/accounts.h"
#include "budget/backends.h"
#include "memory/extent.h"

static CUresult create(struct gb_device *dev, struct gb_backing *backing)
{
	int node = gb_device_attribute(dev->ordinal, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0);
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, dev->ordinal },
	};
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	backing->tier = &gb_tier_vram;
	if (gb_vram_has_room(dev, backing->size))
		err = gb_cu.cuMemCreate(&backing->handle, backing->size, &prop, 0);
	if (err != CUDA_ERROR_OUT_OF_MEMORY || !gb_driver_ram_has_room(dev, backing->size))
		return err;
	backing->tier = &gb_tier_driver;
	prop.location = (CUmemLocation){ CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node };
	return gb_cu.cuMemCreate(&backing->handle, backing->size, &prop, 0);
}

static CUresult copy_to(const struct gb_backing *fresh, CUdeviceptr from, CUdeviceptr window)
{
	CUresult err = fresh->tier->map(fresh, window), drained;

	if (err)
		return err;
	err = gb_cu.cuMemcpyDtoD_v2(window, from, fresh->size);
	drained = gb_cu.cuCtxSynchronize();
	fresh->tier->unmap(fresh, window);
	return err ? err : drained;
}

static CUresult replace(struct gb_extent *extent, CUdeviceptr window)
{
	struct gb_device *dev = extent->region->dev;
	struct gb_backing fresh = { .dev = dev->ordinal,
				    .peers = gb_peer_mask(dev),
				    .size = extent->size };
	struct gb_backing old = extent->backing;
	CUdeviceptr addr = gb_extent_address(extent);
	CUresult err;

	/* A graph's copy node depends on its being registered, which nothing exportable is. */
	if (old.tier->registered && (extent->keeps_kind || extent->staged_by_graph))
		return CUDA_ERROR_NOT_SUPPORTED;
	err = create(dev, &fresh);
	if (err)
		return err;
	err = copy_to(&fresh, addr, window);
	if (!err)
		err = gb_remap(&old, &fresh, addr);
	if (err) {
		fresh.tier->destroy(&fresh);
		return err;
	}
	dev->native -= gb_extent_vram(extent);
	gb_uncharge(dev, &old);
	gb_charge(dev, &fresh);
	gb_extent_moved(extent, &fresh);
	dev->native += gb_extent_vram(extent);
	old.tier->destroy(&old);
	return CUDA_SUCCESS;
}

CUresult gb_region_make_exportable(struct gb_region *region)
{
	CUdeviceptr window;
	CUresult err =
		gb_cu.cuMemAddressReserve(&window, region->range.size, region->dev->granule, 0, 0);

	gb_assert_held(GB_RANK_GATE);
	if (err)
		return err;
	gb_for_each_extent(extent, region)
		if (!err)
			err = replace(extent, window);
	gb_cu.cuMemAddressFree(window, region->range.size);
	return err;
}
