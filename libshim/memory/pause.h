/*
 * A pause is the only time at which memory that the GPU can reach is moved or unmapped: the gate is
 * closed, no capture is open, and the GPU has finished all that it was given.
 *
 * The GPU may never finish, because its work can wait for the host, or for a launch that the closed
 * gate keeps out. So a pause waits for a limited time, and whoever asks for one must be able to go
 * on without it. Memory that is freed meanwhile is garbage, which the next pause collects.
 */
#ifndef GB_PAUSE_H
#define GB_PAUSE_H

#include "budget/device.h"

enum gb_patience {
	GB_IF_CONVENIENT, /* for some seconds, and not at all soon after a pause has run out of time
			   */
	GB_BRIEFLY,	  /* for some seconds */
	GB_AT_LENGTH,	  /* for half a minute, because the program's call fails otherwise */
};

/*
 * Under gb_core_lock. Returns CUDA_ERROR_NOT_READY if time ran out or a capture is open, and the
 * driver's error if a context is lost. Only after success is gb_unpause() called.
 */
CUresult gb_pause(struct gb_device *dev, enum gb_patience patience);
void gb_unpause(void);

/* False if a pause that is only convenient would be refused at once. Takes no lock. */
bool gb_pause_is_convenient(CUdevice ordinal);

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

/*
 * Waits for @ctx without a limit, in a call in which CUDA would too. No lock is held, so other
 * threads can go on launching. It does not wait while a capture is open.
 */
CUresult gb_wait_as_cuda_would(CUcontext ctx);

/*
 * After gb_capture_expect(). A wait for a whole context could break the capture, so this gives
 * those that are under way some seconds to end. Takes no lock.
 */
void gb_let_waits_end(void);

/* Before a context may be destroyed: waits for the threads that pauses have left behind. Takes no
 * lock.
 */
void gb_await_stragglers(void);

#endif
