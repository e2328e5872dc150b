/* RAM that the program pins itself, which is taken off the budget. These take gb_core_lock. */
#ifndef GB_PINS_H
#define GB_PINS_H

#include "cuda/driver.h"

struct gb_pin;

/* Before the driver's call, which is slow and runs without the lock. NULL refuses the request. */
struct gb_pin *gb_pin_begin(size_t size);

/* After it: @host is the memory, or NULL if the call failed. */
void gb_pin_end(struct gb_pin *pin, const void *host);

/* Calls @release, which is the driver's, and gives the RAM back if that worked. */
CUresult gb_unpin(CUresult (*release)(void *host), void *host);

/* The driver has unpinned all that @ctx held. */
void gb_pins_forget_context(CUcontext ctx);

#endif
