/*
 * A token may ask the host for its misses in any layer. A host function takes longer to start than
 * the layer takes to compute, so a thread watches the errand instead, and the stream waits for its
 * answer. That wait is the driver's and takes no part of the GPU, as for a host function. The
 * thread calls no driver, so nothing that is queued can keep it from answering.
 */
#ifndef GB_CLERK_H
#define GB_CLERK_H

#include "accel/accel_kernels.h"
#include "cuda/driver.h"

struct gb_clerk;

/*
 * It calls @serve with each request of @errand, which the GPU has at @on_gpu. @stream is idle. NULL
 * if there is no thread, or if streams cannot wait for memory here.
 */
struct gb_clerk *gb_clerk_start(struct gb_errand *errand, const struct gb_errand *on_gpu,
				void (*serve)(void *request), CUstream stream);

/* No stream is waiting for it. From here on, @clerk may be NULL but in gb_clerk_await(). */
void gb_clerk_stop(struct gb_clerk *clerk);

/* Work that may have requests is being queued. Without this they are answered too, but later. */
void gb_clerk_alert(struct gb_clerk *clerk);

/* After a gb_ask that has a request: has @stream wait for the answer. */
CUresult gb_clerk_await(struct gb_clerk *clerk, CUstream stream);

/* Whether @node, which is a batch of memory operations, is such a wait. */
bool gb_clerk_is_awaited_by(const struct gb_clerk *clerk, CUgraphNode node);

/* The GPU is at rest. If it has faulted, or a wait was refused, a request may be unanswered yet. */
void gb_clerk_finish(struct gb_clerk *clerk);

#endif
