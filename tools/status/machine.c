/* The GPUs, the RAM and the pool. NVML needs no context, so looking takes no VRAM. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../machine.h"
#include "cuda/nvml.h"
#include "host/hostmem.h"
#include "scene.h"

/* NULL without a driver. The binding gets past the shim, which may be preloaded here too. */
static const struct gb_nvml *start_nvml(void)
{
	static struct gb_nvml nvml;
	static bool started;

	if (!started && dlopen("libnvidia-ml.so.1", RTLD_LAZY) && gb_nvml_bind(&nvml))
		started = nvml.nvmlDeviceGetMemoryInfo_v2 && !nvml.nvmlInitWithFlags(0);
	return started ? &nvml : NULL;
}

static bool describe(const struct gb_nvml *nvml, nvmlDevice_t device, struct gb_gpu *gpu)
{
	nvmlMemory_v2_t memory = { .version = nvmlMemory_v2 };
	unsigned int received = 0, sent = 0;

	if (nvml->nvmlDeviceGetMemoryInfo_v2(device, &memory))
		return false;
	/* As CUDA counts, without what the driver has reserved. */
	gpu->total = memory.total - memory.reserved;
	gpu->used = sub_floor(gpu->total, memory.free);
	gpu->link_known =
		!nvml->nvmlDeviceGetPcieThroughput(device, NVML_PCIE_UTIL_RX_BYTES, &received) &&
		!nvml->nvmlDeviceGetPcieThroughput(device, NVML_PCIE_UTIL_TX_BYTES, &sent);
	gpu->to_gpu = received * KiB;
	gpu->from_gpu = sent * KiB;
	return true;
}

void gb_find_machine(struct gb_scene *scene)
{
	const struct gb_nvml *nvml = start_nvml();
	nvmlDevice_t device;

	for (unsigned int index = 0; nvml && index < GB_MAX_DEVICES; index++) {
		struct gb_gpu *gpu = &scene->gpus[scene->gpu_count];

		gpu->index = index;
		if (!nvml->nvmlDeviceGetHandleByIndex_v2(index, &device))
			scene->gpu_count += describe(nvml, device, gpu);
	}
	scene->ram_total = gb_host_meminfo("", "MemTotal:");
	scene->ram_used = sub_floor(scene->ram_total, gb_host_meminfo("", "MemAvailable:"));
	scene->pool_loaded = gb_read_number(GB_POOL_SYSFS "/size", &scene->pool_total) &&
			     gb_read_number(GB_POOL_SYSFS "/used", &scene->pool_used);
}
