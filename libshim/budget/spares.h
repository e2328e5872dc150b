/*
 * Memory that has just been vacated, and is kept for the next move. The driver takes ten times as
 * long to clear new RAM as the link takes to fill it. A spare is charged and is not mapped. Spare
 * RAM counts as free, and spare VRAM never outlasts a pause.
 *
 * A twin is a spare that holds what an extent in VRAM once held. If their digests are still equal
 * when that extent leaves, nothing is copied. So no write has to be seen, and a twin of an extent
 * that has changed or gone is just a spare.
 */
#ifndef GB_SPARES_H
#define GB_SPARES_H

#include "budget/device.h"
#include "tiers/move_kernels.h"

/* All zeros for a spare that is none. */
struct gb_twin {
	CUdeviceptr of;
	struct gb_sum sum; /* of what the spare holds */
	uint64_t made;	   /* by the clock of policy/use.h */
	bool weights;	   /* so it is likely to stay equal */
};

struct gb_spare_wish {
	enum gb_place place;
	size_t size;
	bool unregistered;
	CUdeviceptr of; /* its twin is best, and then whatever is least worth keeping */
};

/* Of all devices. Any thread may read it. */
extern atomic_size_t gb_spare_ram;

/* Takes over @backing, which is of VRAM or RAM. */
void gb_spare_put(struct gb_device *dev, const struct gb_backing *backing, struct gb_twin twin);

/* Fills in @backing, if there is such a spare. @twin is all zeros unless it is that of the wish. */
bool gb_spare_take(struct gb_device *dev, struct gb_spare_wish wish, struct gb_backing *backing,
		   struct gb_twin *twin);

/* The twin that gb_spare_take() would give, or all zeros. */
struct gb_twin gb_twin_of(struct gb_device *dev, struct gb_spare_wish wish);

/* Releases the oldest in @place. False if there was none. */
bool gb_spare_drop(struct gb_device *dev, enum gb_place place);

/*
 * As gb_ram_room(), which opens a dozen files, but up to a moment old. That will do for a page-in,
 * of which a step has a hundred, because whoever takes new RAM asks again.
 */
size_t gb_ram_room_lately(const struct gb_device *dev);
void gb_ram_room_forget(const struct gb_device *dev);

/* Releases spare RAM until @size more can be had, and as much again as stays. */
void gb_spares_yield(struct gb_device *dev, size_t size);

/* At each of the watcher's looks: releases what has not been of use for a while. */
void gb_spares_age(struct gb_device *dev);

#endif
