#include "tiers/tier.h"

CUresult gb_backing_place(struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = backing->tier->create(backing);

	if (!err) {
		err = backing->tier->map(backing, addr);
		if (err)
			backing->tier->destroy(backing);
	}
	if (err)
		backing->tier = NULL;
	return err;
}

void gb_backing_remove(struct gb_backing *backing, CUdeviceptr addr)
{
	if (backing->tier->discard)
		backing->tier->discard(backing, addr);
	else
		backing->tier->unmap(backing, addr);
	backing->tier->destroy(backing);
	backing->tier = NULL;
}

CUresult gb_beside_vram(struct gb_backing sample, bool stay,
			CUresult (*use)(CUdeviceptr addr, size_t half, void *data), void *data)
{
	size_t half = sample.size;
	struct gb_backing near = { .tier = &gb_tier_vram, .dev = sample.dev, .size = half };
	CUdeviceptr addr;
	CUresult err;

	err = gb_cu.cuMemAddressReserve(&addr, 2 * half, half, 0, 0);
	if (err)
		return err;
	err = gb_backing_place(&near, addr);
	if (err)
		goto free_addr;
	err = gb_backing_place(&sample, addr + half);
	if (err)
		goto remove_near;

	err = use(addr, half, data);
	if (stay) {
		gb_backing_remove(&near, addr);
		return err;
	}

	gb_backing_remove(&sample, addr + half);
remove_near:
	gb_backing_remove(&near, addr);
free_addr:
	gb_cu.cuMemAddressFree(addr, 2 * half);
	return err;
}
