/* Weights on disk have nothing at their address, so that an access which was not seen faults. */
#include "tiers/tier.h"

static CUresult create(struct gb_backing *backing)
{
	(void)backing;
	return CUDA_SUCCESS;
}

static CUresult leave_unmapped(const struct gb_backing *backing, CUdeviceptr addr)
{
	(void)backing;
	(void)addr;
	return CUDA_SUCCESS;
}

static void destroy(struct gb_backing *backing)
{
	(void)backing;
}

const struct gb_tier gb_tier_disk = {
	.create = create,
	.map = leave_unmapped,
	.unmap = leave_unmapped,
	.destroy = destroy,
};
