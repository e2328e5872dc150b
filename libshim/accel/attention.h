/*
 * Stages a layer's keys and values that have spilled. Kernels write them, so they are copied afresh
 * for each launch, in its own stream. They borrow two of the buffers in which experts are gathered.
 */
#ifndef GB_ATTENTION_H
#define GB_ATTENTION_H

#include "accel/bind.h"
#include "accel/stage.h"

/* Whether so much of the cells has spilled that a copy is faster than reading them in place. */
bool gb_attention_is_far(const struct gb_binding *binding);

/* Gives the path GB_CELLS to each operand that is so far, and that fits a buffer of @stage. */
void gb_attention_plan(struct gb_binding *binding, const struct gb_stage *stage);

/* The buffer that @operand, which has that path, goes to. */
const struct gb_arena *gb_attention_buffer(const struct gb_binding *binding,
					   const struct gb_operand *operand,
					   const struct gb_stage *stage);

/* Makes the copies of those operands. */
CUresult gb_attention_in(struct gb_stage *stage, const struct gb_turn *turn,
			 struct gb_binding *binding);

#endif
