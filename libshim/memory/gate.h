/*
 * The gate through which all work reaches the GPU. Unmapping does not wait for kernels, so
 * memory moves only while the gate is closed, no capture is open, and the GPU has drained.
 */
#ifndef GB_GATE_H
#define GB_GATE_H

#include <time.h>

#include "cuda/driver.h"

/* Around each submission. Many threads can be inside; these calls nest. */
void gb_gate_enter(void);
void gb_gate_leave(void);

/* Waits until no thread is inside, and keeps them out. The caller holds gb_core_lock. */
void gb_gate_close(void);
/* False, with the gate open, if a thread is still inside at @limit on the real-time clock. */
bool gb_gate_close_by(struct timespec limit);
void gb_gate_open(void);

/*
 * Called inside the gate, so the set of captures is stable while it is closed. A capture is named
 * by the explicit stream on which it began; a stream that began none is ignored.
 */
void gb_capture_began(CUstream stream);
void gb_capture_ended(CUstream stream);
/*
 * A graphics API runs such a capture when it likes, and the GPU cannot be drained of it. Its stream
 * must outlive that, so it counts as open until the stream is destroyed.
 */
void gb_graphics_capture_began(CUstream stream);
void gb_stream_destroyed(CUstream stream);
void gb_captures_lost(CUcontext ctx);
bool gb_any_capture_open(void);

/* Changes whenever the last open capture ends. */
unsigned long gb_capture_epoch(void);

#endif
