/*
 * Pinned RAM that the CPU and the driver can both reach in stream order. Freeing it would wait for
 * the GPU, so a buffer stays until its context ends, and is outside the RAM budget. Each stream
 * that is busy has its own, so that none waits for another.
 */
#ifndef GB_BOUNCE_H
#define GB_BOUNCE_H

#include "cuda/driver.h"

/* Enough to keep every reader of the disk busy. */
#define GB_BOUNCE_SIZE (8 * MiB)

/* For work that is queued on @stream until the buffer is put back. Needs the stream's context. */
CUresult gb_bounce_take(CUstream stream, void **bytes);
void gb_bounce_put(void *bytes);

/* After @ctx has been destroyed. */
void gb_bounces_forget(CUcontext ctx);

#endif
