/* The RAM budget, and the backends from which that RAM comes. Guarded by gb_core_lock. */
#ifndef GB_RAM_H
#define GB_RAM_H

#include "budget/device.h"

/* Chooses @dev's backends. False if it is an integrated GPU and there is no pool to add to it. */
bool gb_ram_init(struct gb_device *dev);

/* The RAM budget, which all devices and all processes share, and what none of them holds. */
size_t gb_ram_budget(void);
size_t gb_ram_budget_left(void);

/* For RAM that the program is about to pin itself. False if it must not. */
bool gb_ram_pin(size_t size);
void gb_ram_unpin(size_t size);

/* How the user can make a default budget larger, once it has been asked for. */
const char *gb_ram_advice(void);

/* What other GreenBoost processes hold, or are about to. */
size_t gb_ram_others(void);

/* What is left of the budget and can be had for @dev right now. */
size_t gb_ram_room(const struct gb_device *dev);

/* Keeps other processes off @size more of the budget, until the request in hand ends. */
bool gb_ram_promise(size_t size);
void gb_ram_end_promise(void);

/* False while every backend has failed its self-test, or if none could be opened. */
bool gb_ram_possible(const struct gb_device *dev);

/* Gives another chance to the backends whose failure may have passed. Needs a context on @dev. */
void gb_ram_retest(struct gb_device *dev);

/* Runs self-tests until a backend with some room passes. */
bool gb_ram_usable(struct gb_device *dev);

/* The backend that a spill would use now; NULL if @size bytes cannot be had. Promises nothing. */
const struct gb_tier *gb_ram_tier(struct gb_device *dev, size_t size);

/* Whether the driver's own RAM can take @size, even if --backend has chosen another. */
bool gb_driver_ram_has_room(struct gb_device *dev, size_t size);

/* Puts @size bytes at @addr from the first backend that has them, and charges them. */
CUresult gb_ram_back(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
		     size_t size, bool may_register);

/*
 * The same from a backend that the CPU can map: the pool, or else memfd, even if --backend has
 * chosen the driver. The caller gets the pool's dma-buf in @fd, or -1.
 */
CUresult gb_ram_back_shared(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
			    size_t size, int *fd);

/* The same as one imported dma-buf, at an address of the driver's choosing. */
CUresult gb_ram_import(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr *addr,
		       size_t size);

/* Keeps the accounts that all devices share. */
void gb_ram_charge(const struct gb_tier *tier, size_t size);
void gb_ram_uncharge(const struct gb_tier *tier, size_t size);

/* The part of this process's RAM that the kernel charges to no process and no cgroup. */
size_t gb_ram_unseen(void);

/* Says, once, that memfd has stood in for the driver, if it has. */
void gb_ram_announce_fallback(const struct gb_device *dev);

/* Why the pool was passed over, or NULL. */
const char *gb_ram_pool_problem(const struct gb_device *dev);

#endif
