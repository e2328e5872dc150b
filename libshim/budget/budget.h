/* Starts devices, keeps their budgets up to date, and says what is left of all the budgets. */
#ifndef GB_BUDGET_H
#define GB_BUDGET_H

#include "budget/device.h"

/* Whether the options leave the shim on, and the driver is new enough. Takes no lock. */
bool gb_shim_enabled(int (*driver_version)(void));

/* The same once CUDA is loaded. A forked child gets the driver's own refusals instead. */
bool gb_hooks_active(void);

/* NULL for a device that the shim leaves to the driver. Needs no context. */
struct gb_device *gb_device_get(CUdevice ordinal);

/* The device of the thread's context; NULL also if there is no context. */
struct gb_device *gb_device_current(void);

/* What a discrete GPU's device will be, for a program that has not started CUDA. */
void gb_device_foresee(struct gb_device *dev, const struct gb_card *card);

/* Asks the driver what other programs have left. Needs a context on @dev. */
void gb_device_refresh(struct gb_device *dev);

/* VRAM that is not free. Caches and idle pools do not count, as they yield to allocations. */
size_t gb_vram_taken(struct gb_device *dev);

/* What more the program can have in VRAM, RAM and other GPUs together. */
size_t gb_allocatable(struct gb_device *dev);

#endif
