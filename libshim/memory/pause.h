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
void gb_unpause(void);

/* Embedded in what has been freed, and may still be in use by work that was queued before that. */
struct gb_garbage {
	struct gb_garbage *next;
	CUcontext ctx;
	/* Called with the gate closed. Unless @ctx is @alive, its objects have gone with it. */
	void (*release)(struct gb_garbage *garbage, bool alive);
};

/* These are called in a pause, or with the gate closed after @lost has been destroyed. */
void gb_garbage_collect(struct gb_device *dev);
void gb_garbage_forget(struct gb_device *dev, CUcontext lost);

#endif
