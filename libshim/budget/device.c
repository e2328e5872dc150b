#include "budget/device.h"

#include "alloc/peers.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "base/stats.h"
#include "budget/loans.h"
#include "budget/mempool.h"
#include "budget/ram.h"
#include "memory/gate.h"
#include "policy/sizes.h"

/* That of every discrete GPU so far. */
#define USUAL_GRANULE (2 * MiB)

pthread_mutex_t gb_core_lock = PTHREAD_MUTEX_INITIALIZER;

static struct gb_device devices[GB_MAX_DEVICES];

bool gb_devices_inherited;

/* Another thread may have held the lock, and a child can still ask NVML. */
static void after_fork(void)
{
	gb_core_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	gb_devices_inherited = gb_device_from(0);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

static void set_budget(struct gb_device *dev, size_t budget)
{
	dev->budget = min_size(budget, gb_options.vram);
	dev->extent = gb_extent_size(dev->budget, dev->granule);
	dev->slack = gb_slack_size(dev->budget, dev->granule);
}

static void size_device(struct gb_device *dev, const struct gb_card *card)
{
	dev->total = card->total;
	dev->headroom = gb_headroom(card, gb_options.headroom, gb_options.vram);
	set_budget(dev, sub_floor(card->total, dev->headroom));
}

/* A shortage can hide the pool and the display, so after one the next call starts over. */
static bool init_device(struct gb_device *dev, CUdevice ordinal)
{
	unsigned int shortages = gb_shortages;
	struct gb_card card;

	if (!gb_card_describe(&card, ordinal))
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
	dev->patience = 1;
	size_device(dev, &card);
	if (shortages != gb_shortages)
		dev->granule = 0;
	return dev->granule;
}

void gb_device_foresee(struct gb_device *dev, const struct gb_card *card)
{
	*dev = (struct gb_device){ .granule = USUAL_GRANULE };
	gb_ram_init(dev);
	size_device(dev, card);
}

struct gb_device *gb_device_get(CUdevice ordinal)
{
	if (ordinal < 0 || ordinal >= GB_MAX_DEVICES)
		return NULL;
	if (!devices[ordinal].granule && !init_device(&devices[ordinal], ordinal))
		return NULL;
	gb_loans_init();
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

void gb_device_set_free(struct gb_device *dev, size_t avail)
{
	set_budget(dev, sub_floor(dev->vram + avail, dev->headroom));
}

void gb_device_refresh(struct gb_device *dev)
{
	size_t avail, total;

	gb_mempools_recount(dev);
	if (!gb_cu.cuMemGetInfo_v2(&avail, &total))
		gb_device_set_free(dev, avail);
	gb_ram_retest(dev);
	gb_loans_refresh(dev);
}

/* While a capture is open, an error could be about that. */
CUresult gb_context_error(void)
{
	size_t avail, total;

	return gb_any_capture_open() ? CUDA_SUCCESS : gb_cu.cuMemGetInfo_v2(&avail, &total);
}

bool gb_vram_has_room(const struct gb_device *dev, size_t size)
{
	return dev->vram + size <= dev->budget;
}

bool gb_must_be_movable(const struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	if (gb_claim_of(hint) == GB_CLAIM_LAST)
		return size > dev->granule;
	if (!hint || !hint->mixed)
		return hint && hint->layout;
	/* Native memory can be shared, which is worth more where nothing is meant to spill. */
	if (gb_options.report == GB_REPORT_REAL || (!gb_ram_budget() && !dev->loan_count))
		return false;
	return size > dev->granule && dev->native - dev->idle + size > dev->budget / 4 * 3;
}

static void charge_vram(struct gb_device *dev, size_t size)
{
	dev->vram += size;
	gb_gauge_add(&gb_stats.vram, size);
}

static void uncharge_vram(struct gb_device *dev, size_t size)
{
	dev->vram -= size;
	gb_gauge_sub(&gb_stats.vram, size);
}

void gb_charge(struct gb_device *dev, const struct gb_backing *backing)
{
	size_t size = backing->size;

	if (backing->tier == &gb_tier_vram) {
		charge_vram(dev, size);
	} else if (backing->tier == &gb_tier_peer) {
		dev->borrowed += size;
		devices[backing->lender].vram += size;
		devices[backing->lender].native += size;
		gb_gauge_add(&gb_stats.peer, size);
	} else if (backing->tier == &gb_tier_disk) {
		dev->disk += size;
		gb_gauge_add(&gb_stats.disk, size);
	} else {
		dev->ram += size;
		gb_ram_charge(backing->tier, size);
	}
}

void gb_uncharge(struct gb_device *dev, const struct gb_backing *backing)
{
	size_t size = backing->size;

	if (backing->tier == &gb_tier_vram) {
		uncharge_vram(dev, size);
	} else if (backing->tier == &gb_tier_peer) {
		dev->borrowed -= size;
		devices[backing->lender].vram -= size;
		devices[backing->lender].native -= size;
		gb_gauge_sub(&gb_stats.peer, size);
	} else if (backing->tier == &gb_tier_disk) {
		dev->disk -= size;
		gb_gauge_sub(&gb_stats.disk, size);
	} else {
		dev->ram -= size;
		gb_ram_uncharge(backing->tier, size);
	}
}

void gb_charge_native(struct gb_device *dev, size_t size)
{
	dev->native += size;
	charge_vram(dev, size);
}

void gb_uncharge_native(struct gb_device *dev, size_t size)
{
	dev->native -= size;
	uncharge_vram(dev, size);
}

CUresult gb_back(struct gb_device *dev, struct gb_backing *backing, const struct gb_tier *tier,
		 CUdeviceptr addr, size_t size)
{
	CUresult err;

	if (tier == &gb_tier_vram && !gb_vram_has_room(dev, size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*backing = (struct gb_backing){
		.tier = tier, .dev = dev->ordinal, .peers = gb_peer_mask(dev), .size = size
	};
	err = gb_backing_place(backing, addr);
	if (!err)
		gb_charge(dev, backing);
	return err;
}

void gb_unback(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr)
{
	gb_uncharge(dev, backing);
	gb_backing_remove(backing, addr);
}
