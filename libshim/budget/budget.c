#include "budget/budget.h"

#include "base/log.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "budget/backends.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/shrinker.h"

/* That of every discrete GPU so far. */
#define USUAL_GRANULE (2 * MiB)

bool gb_shim_enabled(int (*driver_version)(void))
{
	static atomic_int version;

	if (!gb_shim_configured())
		return false;
	if (!version)
		version = driver_version();
	if (version && version < GB_OLDEST_DRIVER)
		gb_log_limited(1, GB_LOG_ERROR,
			       "this NVIDIA driver is older than 525; standing aside");
	return version >= GB_OLDEST_DRIVER;
}

bool gb_hooks_active(void)
{
	return !gb_devices_inherited && gb_driver_bind() && gb_shim_enabled(gb_driver_version);
}

static void size_device(struct gb_device *dev, const struct gb_card *card)
{
	dev->total = card->total;
	dev->headroom = gb_headroom(card, gb_options.headroom, gb_options.vram);
	gb_device_set_free(dev, card->total);
}

/* A shortage can hide the pool and the display, so after one the next call starts over. */
static bool init_device(struct gb_device *dev, CUdevice ordinal)
{
	unsigned int shortages = gb_shortages;
	struct gb_card card;

	if (!gb_card_describe(&card, ordinal))
		return false;
	dev->integrated = gb_device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0);
	if (!gb_backends_choose(dev))
		return false;
	dev->granule = gb_tier_granule(ordinal);
	if (!dev->granule) {
		gb_notice_once("GPU %d has no virtual memory management; standing aside", ordinal);
		return false;
	}
	dev->ordinal = ordinal;
	size_device(dev, &card);
	if (shortages != gb_shortages)
		dev->granule = 0;
	return dev->granule;
}

void gb_device_foresee(struct gb_device *dev, const struct gb_card *card)
{
	*dev = (struct gb_device){ .granule = USUAL_GRANULE };
	gb_backends_choose(dev);
	size_device(dev, card);
}

struct gb_device *gb_device_get(CUdevice ordinal)
{
	gb_assert_held(GB_RANK_CORE);
	if (ordinal < 0 || ordinal >= GB_MAX_DEVICES)
		return NULL;
	if (!gb_devices[ordinal].granule && !init_device(&gb_devices[ordinal], ordinal))
		return NULL;
	gb_loans_init();
	return &gb_devices[ordinal];
}

struct gb_device *gb_device_current(void)
{
	CUdevice ordinal;

	return gb_cu.cuCtxGetDevice(&ordinal) ? NULL : gb_device_get(ordinal);
}

void gb_device_refresh(struct gb_device *dev)
{
	size_t avail, total;

	gb_mempools_recount(dev);
	if (!gb_cu.cuMemGetInfo_v2(&avail, &total))
		gb_device_set_free(dev, avail);
	gb_backends_retest(dev);
	gb_loans_refresh(dev);
}

size_t gb_vram_taken(struct gb_device *dev)
{
	return dev->vram - gb_yielding(dev, GB_IDLE_VRAM) - gb_yielding(dev, GB_CACHE_VRAM);
}

size_t gb_allocatable(struct gb_device *dev)
{
	return sub_floor(dev->budget + gb_loans_room(dev) + gb_ram_room(dev) + dev->spare_ram +
				 gb_yielding(dev, GB_CACHE_RAM),
			 dev->slack + gb_loans_waste(dev) + gb_vram_taken(dev));
}
