/*
 * What the process holds, and where. Every piece of memory is charged here when it is made, to its
 * device and to the process. Decisions read these accounts, and so do the statistics.
 */
#ifndef GB_ACCOUNTS_H
#define GB_ACCOUNTS_H

#include "budget/device.h"

/* Bytes. Any thread may read one, with no lock held. */
struct gb_gauge {
	atomic_size_t now, peak;
};

struct gb_accounts {
	struct gb_gauge vram, ram, peer, disk;
	struct gb_gauge cache;	    /* the part of @vram that caches experts */
	struct gb_gauge disk_cache; /* the part of @ram that caches the disk */
	/*
	 * The part of @ram that is the driver's, which the kernel charges to no process or cgroup.
	 */
	size_t unseen;
	/* The part of @ram that has no pages yet, and that the kernel still counts as free. */
	atomic_size_t untouched;
};

extern struct gb_accounts gb_accounts;

/* Whether any device holds memory outside its VRAM. */
static inline bool gb_has_spilled(void)
{
	return gb_accounts.ram.now || gb_accounts.peer.now || gb_accounts.disk.now;
}

void gb_gauge_add(struct gb_gauge *gauge, size_t bytes);
void gb_gauge_sub(struct gb_gauge *gauge, size_t bytes);

void gb_charge(struct gb_device *dev, const struct gb_backing *backing);
void gb_uncharge(struct gb_device *dev, const struct gb_backing *backing);

/* The same for VRAM that the program holds and that cannot move. */
void gb_charge_native(struct gb_device *dev, size_t size);
void gb_uncharge_native(struct gb_device *dev, size_t size);

/* Puts @size bytes of @tier at @addr and charges them. backends.h checks the budget for RAM. */
CUresult gb_back(struct gb_device *dev, struct gb_backing *backing, const struct gb_tier *tier,
		 CUdeviceptr addr, size_t size);
void gb_unback(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr);

#endif
