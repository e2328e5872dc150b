/*
 * The backends from which spilled RAM comes: the module's pool, anonymous memory, the driver, and
 * memfd, in that order. Each has to pass a self-test on the real card before it holds any of the
 * program's data.
 */
#ifndef GB_BACKENDS_H
#define GB_BACKENDS_H

#include "budget/drain.h"
#include "budget/ram.h"

/* False if @dev is an integrated GPU and there is no pool to add to it. */
bool gb_backends_choose(struct gb_device *dev);

/* Gives another chance to the backends whose failure may have passed. Needs a context on @dev. */
void gb_backends_retest(struct gb_device *dev);

/* What is left of the budget and can be had for @dev right now. */
size_t gb_ram_room(const struct gb_device *dev);

/* False while every backend has failed its self-test, or if none could be opened. */
bool gb_ram_possible(const struct gb_device *dev);

/* Runs self-tests until a backend with some room passes. They wait for the GPU with @patience. */
bool gb_ram_usable(struct gb_device *dev, enum gb_patience patience);

/* The backend that a spill would use now; NULL if @size bytes cannot be had. Promises nothing. */
const struct gb_tier *gb_ram_tier(struct gb_device *dev, size_t size);

/* Whether the driver's own RAM can take @size, even if --backend has chosen another. */
bool gb_driver_ram_has_room(struct gb_device *dev, size_t size);

/* What RAM is wanted for, as far as that decides its backend. */
enum gb_ram_use {
	GB_RAM_USUAL,
	GB_RAM_UNREGISTERED,
	/*
	 * There is so much of it that the driver would take seconds to clear it, and graphs seldom
	 * copy it, so that it loses little by being registered. --backend auto tries anon for it.
	 */
	GB_RAM_BULK,
	/*
	 * The same, and anon may leave it late: see tiers/anon.h. Such RAM does not show in the
	 * machine's figures yet, so a plan must have found room for all of it.
	 */
	GB_RAM_LATE,
};

/* Puts @size bytes at @addr from the first backend that has them, and charges them. */
CUresult gb_ram_back(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
		     size_t size, enum gb_ram_use use);

/*
 * The same from a backend that the CPU can map: the pool, or else memfd, even if --backend has
 * chosen the driver. The caller gets the pool's dma-buf in @fd, or -1.
 */
CUresult gb_ram_back_shared(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr,
			    size_t size, int *fd);

/* The same as one imported dma-buf, at an address of the driver's choosing. */
CUresult gb_ram_import(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr *addr,
		       size_t size);

/* Says, once, that memfd has stood in for the driver, if it has. */
void gb_ram_announce_fallback(const struct gb_device *dev);

/* Why the pool was passed over, or NULL. */
const char *gb_ram_pool_problem(const struct gb_device *dev);

/* Whether gb_ram_back_shared() has a backend. That may take a self-test, and promises a granule. */
bool gb_ram_shared_works(struct gb_device *dev);

#endif
