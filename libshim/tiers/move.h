/* Launches the kernels of move_kernels.h. */
#ifndef GB_MOVE_H
#define GB_MOVE_H

#include "cuda/driver.h"
#include "tiers/move_kernels.h"

/*
 * The driver loads a kernel into a context at its first launch there, and may wait for all the
 * context's work to do so. The first does that, if it has not been done, for one that is at rest.
 * The second is for one that has been destroyed. Both need gb_core_lock.
 */
void gb_move_load(CUcontext ctx);
void gb_move_forget(CUcontext ctx);

/* The rest are for the current context, from any thread. */
bool gb_move_is_loaded(void);
CUresult gb_move_launch(struct gb_move *move, CUstream stream);

/* The most sums that a scan writes. */
#define GB_SCAN_BLOCKS 256

CUresult gb_scan_launch(struct gb_scan *scan, CUstream stream);
/* Waits for @stream with no limit, so nothing of the program's may be running. */
CUresult gb_scan_result(const struct gb_scan *scan, CUstream stream, struct gb_sum *sum);

#endif
