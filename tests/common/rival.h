/* Another program on the same card, which the shim does not serve. */
#ifndef GB_RIVAL_H
#define GB_RIVAL_H

#include <sys/types.h>

#include "common/gpu.h"

/* What test_giving.py sets. */
#define RIVAL_HEADROOM (32 * MiB)

/* Before CUDA is started. There is one rival, and it ends with this process. */
void rival_start(void);

/* Has it take so much that @left bytes stay free. Those are kept until it ends. */
void rival_leave_free(size_t left);

/* Has it take @size more, and fails the case if it cannot. */
void rival_take(size_t size);

/* Has it free all that it got by rival_take(). */
void rival_go_away(void);

/* Free VRAM, by the driver's own answer. */
size_t rival_sees_free(void);

/* Sleeps a little. Fails the case at the call that comes some 30 s after the one with @turn 0. */
void bide(unsigned int turn, const char *awaited);

/* Waits until @condition holds, and runs the statement that may follow it meanwhile. */
#define UNTIL(condition, ...)                                         \
	do {                                                          \
		for (unsigned int turn_ = 0; !(condition); turn_++) { \
			bide(turn_, #condition);                      \
			__VA_ARGS__;                                  \
		}                                                     \
	} while (0)

#endif
