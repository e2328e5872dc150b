/*
 * A pause is the only time at which memory that the GPU can reach is moved or unmapped: the gate is
 * closed, no capture is open, and the GPU has finished all that it was given.
 *
 * A pause waits for a limited time, as drain.h explains, so whoever asks for one must be able to go
 * on without it. Memory that is freed meanwhile is garbage, which the next pause collects.
 */
#ifndef GB_PAUSE_H
#define GB_PAUSE_H

#include "budget/drain.h"

/*
 * Under gb_core_lock. Returns CUDA_ERROR_NOT_READY if time ran out or a capture is open, and the
 * driver's error if a context is lost. Only after success is gb_unpause() called.
 */
CUresult gb_pause(struct gb_device *dev, enum gb_patience patience);
/* The same, with something to do during the wait. That may add garbage. */
CUresult gb_pause_after(struct gb_device *dev, enum gb_patience patience,
			struct gb_pastime *pastime);
void gb_unpause(void);

/* Embedded in what has been freed, and may still be in use by work that was queued before that. */
struct gb_garbage {
	struct gb_garbage *next;
	CUcontext ctx;	/* that it belongs to; NULL for memory that outlives contexts */
	CUcontext user; /* whose work may still use it: @ctx, or that of a stream that freed it */
	/* Called with the gate closed. Unless @ctx is @alive, its objects have gone with it. */
	void (*release)(struct gb_garbage *garbage, bool alive);
};

/* Lists @garbage for the next pause. False if memory ran out. */
bool gb_garbage_add(struct gb_device *dev, struct gb_garbage *garbage);

/* Takes the latest off the list again, and returns it. */
struct gb_garbage *gb_garbage_pop(struct gb_device *dev);

/*
 * Has each device that has garbage pause for it. A GPU that has been too slow lately gets at least
 * a glance, as the program may have waited for it since.
 */
void gb_collect_garbage(enum gb_patience patience);

/* Whether there is any. With @ctx, only that which belongs to it and which another context uses. */
bool gb_any_garbage(CUcontext ctx);

/* With the gate closed, after @lost has been destroyed. */
void gb_garbage_forget(struct gb_device *dev, CUcontext lost);

#endif
