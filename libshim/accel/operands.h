/*
 * Stages the inputs of a library call. Nothing certifies that they are weights, and a kernel may
 * have written them unseen, so they are copied afresh for each call and never ahead of it.
 * These functions are called outside the gate, with no lock held.
 */
#ifndef GB_OPERANDS_H
#define GB_OPERANDS_H

#include "base/rangemap.h"
#include "cuda/driver.h"

#define GB_INPUTS 2

struct gb_operands;

/* False while nothing has spilled. Cheap. */
bool gb_operands_may_stage(void);

/*
 * Queues copies of the @inputs that have spilled on @stream, and moves their starts to those.
 * Unless it returns NULL, which leaves them all alone, call gb_operands_read() after the call.
 */
struct gb_operands *gb_operands_stage(struct gb_range inputs[GB_INPUTS], CUstream stream);
void gb_operands_read(struct gb_operands *staged, CUstream stream);

/* After a free: gives the buffers back if nothing is left to stage. */
void gb_operands_trim(void);

/* @ctx has been destroyed. */
void gb_operands_forget(CUcontext ctx);

#endif
