/* What joins the GPUs to each other and to the host. */
#include "sim/memory.h"

/* In GB/s. They only put the tiers in an order. */
#define HOST_SPEED 25
#define IDLE_SPEED 3
#define NVLINK_SPEED 50
#define VRAM_SPEED 500

static bool has_nvlink(CUdevice a, CUdevice b)
{
	return sim_settings()->nvlink && (a ^ b) == 1;
}

bool sim_can_reach(CUdevice dev, int owner)
{
	return owner == SIM_HOST || owner == dev || has_nvlink(dev, owner) ||
	       sim_settings()->p2p_speed;
}

static unsigned long speed_between(int a, int b)
{
	static unsigned long host_copies;

	if (a == SIM_HOST || b == SIM_HOST)
		return host_copies++ < sim_settings()->idle_copies ? IDLE_SPEED : HOST_SPEED;
	if (a == b)
		return VRAM_SPEED;
	return has_nvlink(a, b) ? NVLINK_SPEED : max_size(sim_settings()->p2p_speed, 1);
}

uint64_t sim_copy_time(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	struct sim_span *to = sim_span_find(dst, 1), *from = sim_span_find(src, 1);

	return size / speed_between(to ? to->device : SIM_HOST, from ? from->device : SIM_HOST);
}

CUresult cuDeviceCanAccessPeer(int *allowed, CUdevice dev, CUdevice peer)
{
	SIM_ENTER(0);

	if (!allowed || !sim_device_exists(dev) || !sim_device_exists(peer))
		return allowed ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
	*allowed = dev != peer && sim_can_reach(dev, peer);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attr, CUdevice dev,
				 CUdevice peer)
{
	SIM_ENTER(0);

	if (!value || attr != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
		return CUDA_ERROR_INVALID_VALUE;
	if (dev == peer || !sim_device_exists(dev) || !sim_device_exists(peer))
		return CUDA_ERROR_INVALID_DEVICE;
	*value = has_nvlink(dev, peer);
	return CUDA_SUCCESS;
}
