/*
 * What the simulator offers to tests beyond CUDA. The names are weak, so they are NULL in a
 * program that runs on a real driver. settings.c lists the variables.
 */
#ifndef SIM_CONTROL_H
#define SIM_CONTROL_H

#include "base/util.h"

#define SIM_CONTROL GB_EXPORT __attribute__((weak))

/*
 * Allocations, registrations, handles, mappings, reservations, streams, events and graphs that
 * exist now. Modules and contexts do not count.
 */
SIM_CONTROL size_t sim_live_objects(void);

/* What a device holds, or with SIM_HOST the RAM that is behind device addresses. */
#define SIM_HOST (-1)
SIM_CONTROL size_t sim_bytes_held(int device);
SIM_CONTROL size_t sim_peak_bytes_held(int device);

/* By all copies that have run. Kernels do not count. */
SIM_CONTROL size_t sim_bytes_copied(void);

/* Fails the @nth fallible call from now, and if @lasting all after it. 0 stops the failures. */
SIM_CONTROL void sim_fail_at(unsigned long nth, bool lasting);
SIM_CONTROL unsigned long sim_failures_injected(void);

/* While @hidden, the driver gives no kernel's name. */
SIM_CONTROL void sim_hide_kernels(bool hidden);

/* While @stalled, a wait for a context or an event lasts, as behind a kernel that waits for the
 * host. */
SIM_CONTROL void sim_stall(bool stalled);
SIM_CONTROL bool sim_is_stalled(void);
/* This thread's next call waits too, as a blocking copy behind that kernel does. */
SIM_CONTROL void sim_stall_next_call(void);
SIM_CONTROL unsigned int sim_stalled_threads(void);

#endif
