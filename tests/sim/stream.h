/* Streams, and the captures that they can be part of. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "sim/work.h"

struct sim_capture {
	struct sim_object object;
	cuuint64_t id;
	CUstream origin;
	CUstreamCaptureMode mode;
	unsigned long thread;
	bool invalidated;
	struct sim_work_list work;
};

struct CUstream_st {
	struct sim_object object;
	CUcontext ctx;
	bool legacy, blocking;
	unsigned long thread; /* whose default stream it is, or 0 */
	sim_mark tail;
	uint64_t clock; /* see sim_copy_time() */
	struct sim_capture *capture;
	sim_mark captured_tail;
};

/* Turns a program's handle, which may name a default stream, into the stream. */
CUresult sim_stream_find(CUstream *stream);
/* The same for a stream that is about to be used, which captures may forbid. */
CUresult sim_stream_use(CUstream *stream);

/* What the next work on @stream must follow, in its capture if it has one. */
sim_mark sim_stream_order(CUstream stream);

/* Queues or captures work on a stream from sim_stream_use(), and takes @data. */
void sim_submit(CUstream stream, void (*run)(void *data), void *data, size_t size);

/* Waits for a stream that is not being captured. */
CUresult sim_stream_wait(CUstream stream);

/* Refuses a call that the thread's capture mode forbids now, and invalidates the captures. */
CUresult sim_check_unsafe(void);

/* Invalidates the captures that hold a stream of @ctx, or a blocking one. False if none does. */
bool sim_break_captures(CUcontext ctx, bool only_blocking);

/* Takes every stream out of @capture, and frees it. */
void sim_capture_free(struct sim_capture *capture);

void sim_drop_events(CUcontext ctx);
void sim_drop_graphs(CUcontext ctx);

#endif
