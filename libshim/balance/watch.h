/*
 * Shares the card with other programs. A thread of the shim's own looks at the free VRAM, and asks
 * for a settle when the headroom has been eaten into or has come back. It lives only while there
 * is memory that can move or that has spilled.
 */
#ifndef GB_WATCH_H
#define GB_WATCH_H

#include "budget/device.h"

/* Starts the thread if @dev needs it and it is not running. */
void gb_watch_start(const struct gb_device *dev);

/* Before each launch and capture, with no lock held: carries out what the thread has asked for. */
void gb_watch_launch(void);

/*
 * Before each capture, inside the gate. A wait for the whole context breaks a capture, so this
 * gives one that a settle has left behind some seconds to end. Takes no lock.
 */
void gb_watch_capture(void);

/* The most VRAM that a settle may fill, which is lower for a while after greenboost release. */
size_t gb_watch_ceiling(struct gb_device *dev);

/* After each settle, while the device still has the budget that it was planned for. */
void gb_watch_settled(const struct gb_device *dev, bool grown);

/* Whether exit() has been called in a process that has had the thread. Takes no lock. */
bool gb_watch_exiting(void);

/*
 * Around a call that may destroy a context, until core has forgotten it: keeps the thread out of
 * the driver. This lock comes before all the others.
 */
void gb_watch_hold(void);
void gb_watch_resume(void);

#endif
