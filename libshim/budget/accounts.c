#include "budget/accounts.h"

#include <string.h>

#include "base/stats.h"
#include "budget/ram.h"

struct gb_accounts gb_accounts;

void gb_gauge_add(struct gb_gauge *gauge, size_t bytes)
{
	size_t now = atomic_fetch_add(&gauge->now, bytes) + bytes;
	size_t peak = gauge->peak;

	while (peak < now && !atomic_compare_exchange_weak(&gauge->peak, &peak, now))
		;
}

void gb_gauge_sub(struct gb_gauge *gauge, size_t bytes)
{
	gauge->now -= bytes;
}

/* Names every backend used so far. Readers take no lock, so each answer has its own place. */
static const char *backends_after(const struct gb_tier *tier)
{
	static const char *const backends[] = { "pool", "driver", "memfd", "anon" };
	static char answers[1 << ARRAY_SIZE(backends)][sizeof("pool+driver+memfd+anon")];
	static unsigned int used;
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(backends); i++)
		used |= (unsigned int)!strcmp(backends[i], tier->name) << i;
	end = answers[used];
	if (*end)
		return end;
	for (size_t i = 0; i < ARRAY_SIZE(backends); i++)
		if (used >> i & 1)
			end = stpcpy(stpcpy(end, *answers[used] ? "+" : ""), backends[i]);
	return answers[used];
}

static void charge_vram(struct gb_device *dev, size_t size)
{
	dev->vram += size;
	gb_gauge_add(&gb_accounts.vram, size);
}

static void uncharge_vram(struct gb_device *dev, size_t size)
{
	dev->vram -= size;
	gb_gauge_sub(&gb_accounts.vram, size);
}

void gb_charge(struct gb_device *dev, const struct gb_backing *backing)
{
	size_t size = backing->size;

	gb_assert_held(GB_RANK_CORE);
	if (backing->tier == &gb_tier_vram) {
		charge_vram(dev, size);
	} else if (backing->tier == &gb_tier_peer) {
		dev->borrowed += size;
		gb_devices[backing->lender].vram += size;
		gb_devices[backing->lender].native += size;
		gb_gauge_add(&gb_accounts.peer, size);
	} else if (backing->tier == &gb_tier_disk) {
		dev->disk += size;
		gb_gauge_add(&gb_accounts.disk, size);
	} else {
		dev->ram += size;
		gb_accounts.unseen += backing->tier == &gb_tier_driver ? size : 0;
		gb_gauge_add(&gb_accounts.ram, size);
		gb_stats.backend = backends_after(backing->tier);
	}
}

void gb_uncharge(struct gb_device *dev, const struct gb_backing *backing)
{
	size_t size = backing->size;

	gb_assert_held(GB_RANK_CORE);
	if (backing->tier == &gb_tier_vram) {
		uncharge_vram(dev, size);
	} else if (backing->tier == &gb_tier_peer) {
		dev->borrowed -= size;
		gb_devices[backing->lender].vram -= size;
		gb_devices[backing->lender].native -= size;
		gb_gauge_sub(&gb_accounts.peer, size);
	} else if (backing->tier == &gb_tier_disk) {
		dev->disk -= size;
		gb_gauge_sub(&gb_accounts.disk, size);
	} else {
		dev->ram -= size;
		gb_accounts.unseen -= backing->tier == &gb_tier_driver ? size : 0;
		gb_gauge_sub(&gb_accounts.ram, size);
		gb_ram_tell_ledger();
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
