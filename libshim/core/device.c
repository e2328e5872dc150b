#include "core/device.h"

#include "base/hostmem.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "core/headroom.h"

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
	/* An integrated GPU's memory is the RAM already. */
	if (gb_device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0))
		return false;
	dev->granule = gb_tier_granule(ordinal);
	if (!dev->granule) {
		gb_notice_once("GPU %d has no virtual memory management; standing aside", ordinal);
		return false;
	}
	dev->ordinal = ordinal;
	dev->headroom = gb_headroom(ordinal, dev->total);
	dev->ram_tier = &gb_tier_driver;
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

size_t gb_ram_budget(void)
{
	static size_t budget = GB_UNSET;

	if (budget == GB_UNSET)
		budget = gb_options.ram == GB_UNSET ? gb_host_spare("", 0) : gb_options.ram;
	return budget;
}

size_t gb_ram_room(const struct gb_device *dev)
{
	size_t pinned = gb_stats.ram.now;
	size_t room = dev->ram_tier ? sub_floor(gb_ram_budget(), pinned) : 0;

	/* Asked each time, and also under --ram: other programs take memory while a model loads. */
	if (room)
		room = min_size(room, gb_host_spare("", pinned));
	return round_down(room, dev->granule);
}

bool gb_ram_usable(struct gb_device *dev)
{
	CUresult err;

	if (dev->ram_tested)
		return dev->ram_tier;

	err = gb_tier_selftest(dev->ram_tier, dev->ordinal, dev->granule);
	/* A full card says nothing about the tier. */
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return false;
	dev->ram_tested = true;
	if (err) {
		gb_error(
			"the %s backend failed its self-test (CUDA error %d), so nothing can spill "
			"to RAM; in Docker, try --cap-add SYS_NICE",
			dev->ram_tier->name, err);
		dev->ram_tier = NULL;
	}
	return dev->ram_tier;
}

bool gb_has_room(struct gb_device *dev, const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_vram)
		return dev->vram + size <= dev->budget;
	return tier && size <= gb_ram_room(dev) && gb_ram_usable(dev);
}

void gb_charge(struct gb_device *dev, const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_vram) {
		dev->vram += size;
		gb_gauge_add(&gb_stats.vram, size);
	} else {
		dev->ram += size;
		gb_gauge_add(&gb_stats.ram, size);
		gb_stats.backend = tier->name;
	}
}

void gb_uncharge(struct gb_device *dev, const struct gb_tier *tier, size_t size)
{
	if (tier == &gb_tier_vram) {
		dev->vram -= size;
		gb_gauge_sub(&gb_stats.vram, size);
	} else {
		dev->ram -= size;
		gb_gauge_sub(&gb_stats.ram, size);
	}
}

CUresult gb_back(struct gb_device *dev, struct gb_backing *backing, const struct gb_tier *tier,
		 CUdeviceptr addr, size_t size)
{
	CUresult err;

	if (!gb_has_room(dev, tier, size))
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
