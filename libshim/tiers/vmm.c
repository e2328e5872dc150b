/* The tiers that cuMemCreate provides: VRAM, another GPU's, and RAM that the driver pins. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tiers/tier.h"

static CUmemAllocationProp located(int type, int id)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = { type, id },
	};
}

static CUresult create_at(struct gb_backing *backing, int type, int id)
{
	CUmemAllocationProp prop = located(type, id);

	return gb_cu.cuMemCreate(&backing->handle, backing->size, &prop, 0);
}

static CUresult create_vram(struct gb_backing *backing)
{
	return create_at(backing, CU_MEM_LOCATION_TYPE_DEVICE, backing->dev);
}

static CUresult create_peer(struct gb_backing *backing)
{
	return create_at(backing, CU_MEM_LOCATION_TYPE_DEVICE, backing->lender);
}

static CUresult create_ram(struct gb_backing *backing)
{
	/* A machine without NUMA reports -1, which cuMemCreate refuses. */
	int node = gb_device_attribute(backing->dev, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0);
	CUresult err = create_at(backing, CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node);

	/* The GPU's node may be full, or a sandbox may block the NUMA calls. Needs driver 580. */
	if (err && !create_at(backing, CU_MEM_LOCATION_TYPE_HOST, 0))
		return CUDA_SUCCESS;
	return err;
}

static CUresult unmap(const struct gb_backing *backing, CUdeviceptr addr)
{
	return gb_cu.cuMemUnmap(addr, backing->size);
}

static CUresult grant(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUmemAccessDesc access[GB_MAX_DEVICES];
	size_t count = 0;

	for (CUdevice dev = 0; dev < GB_MAX_DEVICES; dev++)
		if (dev == backing->dev || backing->peers >> dev & 1)
			access[count++] = (CUmemAccessDesc){ { CU_MEM_LOCATION_TYPE_DEVICE, dev },
							     CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	return gb_cu.cuMemSetAccess(addr, backing->size, access, count);
}

static CUresult map(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = gb_cu.cuMemMap(addr, backing->size, 0, backing->handle, 0);

	if (err)
		return err;
	err = grant(backing, addr);
	if (err)
		unmap(backing, addr);
	return err;
}

static void destroy(struct gb_backing *backing)
{
	gb_cu.cuMemRelease(backing->handle);
}

const struct gb_tier gb_tier_vram = {
	.create = create_vram,
	.map = map,
	.grant = grant,
	.unmap = unmap,
	.destroy = destroy,
};

const struct gb_tier gb_tier_peer = {
	.create = create_peer,
	.map = map,
	.grant = grant,
	.unmap = unmap,
	.destroy = destroy,
};

const struct gb_tier gb_tier_driver = {
	.name = "driver",
	.create = create_ram,
	.map = map,
	.grant = grant,
	.unmap = unmap,
	.destroy = destroy,
};

size_t gb_tier_granule(CUdevice dev)
{
	CUmemAllocationProp prop = located(CU_MEM_LOCATION_TYPE_DEVICE, dev);
	size_t granule;

	if (!gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0) ||
	    gb_cu.cuMemGetAllocationGranularity(&granule, &prop,
						CU_MEM_ALLOC_GRANULARITY_RECOMMENDED))
		return 0;
	return granule;
}

bool gb_driver_ram_sandboxed(void)
{
	return syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0) && errno == EPERM;
}

/* PCIe cannot carry a GPU's atomic operations. */
bool gb_over_nvlink(CUdevice dev, CUdevice lender)
{
	int atomics = 0;

	gb_cu.cuDeviceGetP2PAttribute(&atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
				      dev, lender);
	return atomics;
}
