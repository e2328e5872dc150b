/* Launches the kernel of move_kernels.h. */
#ifndef GB_MOVE_H
#define GB_MOVE_H

#include "cuda/driver.h"
#include "tiers/move_kernels.h"

/* In the current context, from any thread. */
CUresult gb_move_launch(struct gb_move *move, CUstream stream);

#endif
