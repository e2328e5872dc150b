#include "core/device.h"

#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "core/headroom.h"
#include "core/ram.h"

pthread_mutex_t gb_core_lock = PTHREAD_MUTEX_INITIALIZER;

static struct gb_device devices[GB_MAX_DEVICES];

static void set_budget(struct gb_device *dev, size_t budget)
{
	dev->budget = min_size(budget, gb_options.vram);
	/* Small enough to waste little at the boundary, large enough to keep handles few. */
	dev->extent = round_up(clamp_size(dev->budget / 256, 1, 32 * MiB), dev->granule);
	/* A few extents at least: half of it absorbs the rounding when both tiers are full. */
	dev->reserve = max_size(min_size(dev->budget / 32, 128 * MiB), 4 * dev->extent);
}

static bool init_device(struct gb_device *dev, CUdevice ordinal)
{
	if (gb_cu.cuDeviceTotalMem_v2(&dev->total, ordinal))
		return false;
	dev->integrated = gb_device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0);
	if (!gb_ram_init(dev))
		return false;
	dev->granule = gb_tier_granule(ordinal);
	if (!dev->granule) {
		gb_notice_once("GPU %d has no virtual memory management; standing aside", ordinal);
		return false;
	}
	dev->ordinal = ordinal;
	dev->headroom = gb_headroom(ordinal, dev->total);
	dev->patience = 1;
	set_budget(dev, sub_floor(dev->total, dev->headroom));
	return true;
}

struct gb_device *gb_device_get(CUdevice ordinal)
{
	if (ordinal < 0 || ordinal >= GB_MAX_DEVICES)
		return NULL;
	if (!devices[ordinal].granule && !init_device(&devices[ordinal], ordinal))
		return NULL;
	return &devices[ordinal];
}

struct gb_device *gb_device_current(void)
{
	CUdevice ordinal;

	return gb_cu.cuCtxGetDevice(&ordinal) ? NULL : gb_device_get(ordinal);
}

struct gb_device *gb_device_from(CUdevice ordinal)
{
	for (; ordinal < GB_MAX_DEVICES; ordinal++)
		if (devices[ordinal].granule)
			return &devices[ordinal];
	return NULL;
}

void gb_device_refresh(struct gb_device *dev)
{
	size_t avail, total;

	if (!gb_cu.cuMemGetInfo_v2(&avail, &total))
		set_budget(dev, sub_floor(dev->vram + avail, dev->headroom));
}

bool gb_vram_has_room(const struct gb_device *dev, size_t size)
{
	return dev->vram + size <= dev->budget;
}

void gb_charge(struct gb_device *dev, const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_vram) {
		dev->vram += size;
		gb_gauge_add(&gb_stats.vram, size);
	} else {
		dev->ram += size;
		gb_ram_charge(tier, size);
	}
}

void gb_uncharge(struct gb_device *dev, const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_vram) {
		dev->vram -= size;
		gb_gauge_sub(&gb_stats.vram, size);
	} else {
		dev->ram -= size;
		gb_ram_uncharge(tier, size);
	}
}

CUresult gb_back(struct gb_device *dev, struct gb_backing *backing, const struct gb_tier *tier,
		 CUdeviceptr addr, size_t size)
{
	CUresult err;

	if (tier == &gb_tier_vram && !gb_vram_has_room(dev, size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*backing = (struct gb_backing){ .tier = tier, .dev = dev->ordinal, .size = size };
	err = gb_backing_place(backing, addr);
	if (!err)
		gb_charge(dev, tier, size);
	return err;
}

void gb_unback(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr)
{
	gb_uncharge(dev, backing->tier, backing->size);
	gb_backing_remove(backing, addr);
}
