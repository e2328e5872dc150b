/*
 * Memory that has just been vacated, and is kept for the next move. The driver takes ten times as
 * long to clear new RAM as the link takes to fill it. A spare is charged and is not mapped. Spare
 * RAM counts as free, and spare VRAM never outlasts a pause.
 */
#ifndef GB_SPARES_H
#define GB_SPARES_H

#include "budget/device.h"

/* Of all devices. Any thread may read it. */
extern atomic_size_t gb_spare_ram;

/* Takes over @backing, which is of VRAM or RAM. */
void gb_spare_put(struct gb_device *dev, const struct gb_backing *backing);

/* Fills in @backing with one of @size in @place, if there is one. */
bool gb_spare_take(struct gb_device *dev, enum gb_place place, size_t size, bool may_be_registered,
		   struct gb_backing *backing);

/* Releases the oldest in @place. False if there was none. */
bool gb_spare_drop(struct gb_device *dev, enum gb_place place);

/*
 * As gb_ram_room(), which opens a dozen files, but up to a moment old. That will do for a page-in,
 * of which a step has a hundred, because whoever takes new RAM asks again.
 */
size_t gb_ram_room_lately(const struct gb_device *dev);

/* Releases spare RAM until @size more can be had, and as much again as stays. */
void gb_spares_yield(struct gb_device *dev, size_t size);

/* At each of the watcher's looks: releases what has not been of use for a while. */
void gb_spares_age(struct gb_device *dev);

#endif
