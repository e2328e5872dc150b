/*
 * Stages a layer's keys and values that have spilled. Kernels write them, so they are copied afresh
 * for each launch, in its own stream. They borrow the two buffers in which experts are gathered.
 */
#ifndef GB_ATTENTION_H
#define GB_ATTENTION_H

#include "accel/stage.h"

/* Whether so much of what @op reads has spilled that a copy is faster than reading it in place. */
bool gb_attention_is_far(const struct gb_matmul *op);

bool gb_attention_fits(const struct gb_stage *stage, const struct gb_matmul *op);

/* Points @op, which is far and fits, at copies. */
CUresult gb_attention_in(struct gb_stage *stage, const struct gb_turn *turn, struct gb_matmul *op);

#endif
