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
	backing->tier->unmap(backing, addr);
	backing->tier->destroy(backing);
	backing->tier = NULL;
}
