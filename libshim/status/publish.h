/*
 * What the world outside the process is told: its record, the kernel's idea of its size, and a
 * warning when RAM runs short. Also the way in for greenboost release.
 */
#ifndef GB_PUBLISH_H
#define GB_PUBLISH_H

#include "budget/device.h"

/* Roughly what @dev could give back if there were RAM enough: some of the fast path's must stay. */
size_t gb_movable_vram(const struct gb_device *dev);

/* After the holdings have changed. The record is made at the first allocation. */
void gb_publish(void);

/* The same at the end of a request, whose promise of RAM ends too. The first spill gets a line. */
void gb_request_ended(const struct gb_device *dev);

/* The same at each of the watcher's looks, with what changes by itself. */
void gb_publish_look(void);

/* The program has been told that GPU @ordinal is this large. Takes gb_core_lock. */
void gb_publish_told(CUdevice ordinal, size_t total);

struct gb_wish {
	size_t bytes;
	unsigned int seconds; /* for which they are not taken back */
};

/* True once for each request. Until it has been answered, no other is taken. */
bool gb_release_take(struct gb_wish *asked);

/* Says how much has been given since the request was taken. Does nothing if there was none. */
void gb_release_answer(void);

#endif
