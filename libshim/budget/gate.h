/*
 * The gate through which all work reaches the GPU. Unmapping does not wait for kernels, so memory
 * moves only while the gate is closed and the GPU has drained: see memory/pause.h. A thread inside
 * may read regions without gb_core_lock, and must never wait for that lock.
 */
#ifndef GB_GATE_H
#define GB_GATE_H

#include <time.h>

#include "base/util.h"

/* Around each submission. Many threads can be inside, and these calls nest. */
void gb_gate_enter(void);
void gb_gate_leave(void);

/* Whether this thread is inside, or has closed the gate. */
bool gb_gate_is_held(void);

/*
 * Waits until no thread is inside, and keeps them out. False, with the gate open, if one is still
 * inside at @limit: a blocking copy waits for the GPU in there. The caller holds gb_core_lock.
 */
bool gb_gate_close(struct timespec limit);
void gb_gate_open(void);

#endif
