/*
 * Shares the card with other programs. A thread of the shim's own, the watcher, looks at the free
 * VRAM, and asks for a rebalance when the headroom has been eaten into or has come back. It lives
 * only while there is memory that can move, has spilled or is garbage.
 */
#ifndef GB_WATCH_H
#define GB_WATCH_H

#include "budget/device.h"

/* Starts the thread if @dev needs it and it is not running. */
void gb_watch_start(const struct gb_device *dev);

#endif
