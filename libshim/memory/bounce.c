#include "memory/bounce.h"

#include <stdlib.h>

#include "base/lock.h"

struct bounce {
	struct bounce *next;
	CUcontext ctx;
	void *bytes;
	CUevent used; /* after its last use, on @stream */
	struct gb_named_stream stream;
	bool taken;
};

static struct gb_lock bounces_lock = GB_LOCK_INIT(GB_RANK_LEAF);
static struct bounce *bounces;

static bool suits(const struct bounce *bounce, CUcontext ctx, CUstream stream)
{
	if (bounce->taken || bounce->ctx != ctx)
		return false;
	return gb_is_stream(bounce->stream, stream) || !gb_cu.cuEventQuery(bounce->used);
}

static CUresult add_bounce(CUcontext ctx)
{
	struct bounce *bounce = malloc(sizeof(*bounce));
	CUresult err;

	if (!bounce)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*bounce = (struct bounce){ .next = bounces, .ctx = ctx };
	err = gb_cu.cuEventCreate(&bounce->used, CU_EVENT_DISABLE_TIMING);
	if (err)
		goto free_bounce;
	err = gb_cu.cuMemHostAlloc(&bounce->bytes, GB_BOUNCE_SIZE, 0);
	if (!err) {
		bounces = bounce;
		return CUDA_SUCCESS;
	}
	gb_cu.cuEventDestroy_v2(bounce->used);
free_bounce:
	free(bounce);
	return err;
}

CUresult gb_bounce_take(CUstream stream, void **bytes)
{
	CUcontext ctx = gb_current_context();
	struct bounce *bounce;
	CUresult err;

	gb_lock(&bounces_lock);
	for (bounce = bounces; bounce && !suits(bounce, ctx, stream);)
		bounce = bounce->next;
	/* The handle may be that of a stream which was destroyed with its work still queued. */
	err = bounce ? gb_cu.cuStreamWaitEvent(stream, bounce->used, 0) : add_bounce(ctx);
	if (!err) {
		bounce = bounce ? bounce : bounces;
		bounce->stream = gb_name_stream(stream);
		bounce->taken = true;
		*bytes = bounce->bytes;
	}
	gb_unlock(&bounces_lock);
	return err;
}

/* If the end of its use cannot be marked, it stays taken. */
void gb_bounce_put(void *bytes)
{
	gb_lock(&bounces_lock);
	for (struct bounce *bounce = bounces; bounce; bounce = bounce->next)
		if (bounce->bytes == bytes && bounce->ctx == gb_current_context())
			bounce->taken = gb_cu.cuEventRecord(bounce->used, bounce->stream.handle);
	gb_unlock(&bounces_lock);
}

void gb_bounces_forget(CUcontext ctx)
{
	gb_lock(&bounces_lock);
	for (struct bounce **link = &bounces, *bounce; (bounce = *link);) {
		if (bounce->ctx != ctx) {
			link = &bounce->next;
			continue;
		}
		*link = bounce->next;
		free(bounce);
	}
	gb_unlock(&bounces_lock);
}
