/*
 * Waits for a GPU to finish all that it was given. It may never do so, because its work can wait
 * for the host, or for a launch that the shim is holding up. So the wait has a limit.
 */
#ifndef GB_DRAIN_H
#define GB_DRAIN_H

#include "budget/device.h"

enum gb_patience {
	GB_AT_A_GLANCE,	  /* only long enough to find that the GPU is idle */
	GB_IF_CONVENIENT, /* for some seconds, and not at all soon after a wait has run out
			   */
	GB_BRIEFLY,	  /* for some seconds */
	GB_AT_LENGTH,	  /* for half a minute, because the program's call fails otherwise */
};

/*
 * Work for a thread that would only be waiting. It takes short steps, with the gate closed, until
 * one returns false or the GPU is at rest. What it has queued may outlast the wait.
 */
struct gb_pastime {
	bool (*step)(struct gb_pastime *pastime);
};

/* False if such a wait would be refused at once. Takes no lock. */
bool gb_may_wait(CUdevice ordinal, enum gb_patience patience);

/*
 * Closes the gate, once more if the thread already has, and waits for each context that can be
 * using the device's memory, and for the thread's own. Only after success does the caller open the
 * gate. Returns CUDA_ERROR_NOT_READY if time ran out, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED if the
 * wait would break a capture, and the driver's error if a context is lost. @pastime may be NULL.
 */
CUresult gb_drain(const struct gb_device *dev, enum gb_patience patience,
		  struct gb_pastime *pastime);

/*
 * The same around a self-test, in which the driver waits for the whole GPU. Without the hooks a
 * capture could be open unseen, so then there is no wait.
 */
CUresult gb_selftest_begin(const struct gb_device *dev, enum gb_patience patience);
void gb_selftest_end(void);

/*
 * Waits for @ctx without a limit, in a call in which CUDA would too. No lock is held, so other
 * threads can go on launching. It does not wait while a capture is open.
 */
CUresult gb_wait_as_cuda_would(CUcontext ctx);

/*
 * After gb_capture_expect(). A wait for a whole context could break the capture, so this gives
 * those that are under way in the current one some seconds to end. From driver 555 on, a wait that
 * can be long is for an event instead. Takes no lock.
 */
void gb_let_waits_end(void);

/*
 * Around a driver call that may destroy a context. That cannot be waited for meanwhile, so a drain
 * waits for the call instead. If the context has @ended, drains that would enter it are refused
 * until it has been forgotten. Only the first of these needs gb_core_lock.
 */
void gb_drains_suspend(void);
void gb_drains_resume(bool ended);
void gb_drains_forgotten(void);

/* Before @ctx may be destroyed: waits for a thread that a drain has left in it. Takes no lock. */
void gb_await_straggler(CUcontext ctx);

#endif
