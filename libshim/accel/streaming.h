/*
 * Streams the tensors that a product only reads, and that stay outside VRAM, through a ring. Each
 * copy serves one product, so none is ever stale. These functions are called outside the gate, with
 * no lock held.
 */
#ifndef GB_STREAMING_H
#define GB_STREAMING_H

#include "accel/operands.h"
#include "balance/paging.h"

struct gb_streamer;

/*
 * For a product that has been announced: queues copies of @inputs for @stream, and moves their
 * starts to those. Unless it returns NULL, which leaves them alone, call gb_streamed_read() after.
 */
struct gb_streamer *gb_stream_inputs(struct gb_operand inputs[GB_INPUTS], CUstream stream);
void gb_streamed_read(struct gb_streamer *streamer, CUstream stream);

/*
 * The capture that has just begun on @stream may be given copies. No other is, because its owner
 * may expect each capture of the same work to have the same nodes.
 */
void gb_streaming_allow(CUstream stream);
/* Before the capture on @stream ends. Returns the ring that it holds, or NULL. */
struct gb_streamer *gb_streamer_of_capture(CUstream stream);
/* If that succeeds, before gb_capture_ended(): it is @graph's for life, or with NULL for good. */
void gb_streamer_captured(struct gb_streamer *streamer, CUgraph graph);

/* At a graph's launch: adds an estimate of its copies to the counts. Takes no lock. */
void gb_streaming_count_replay(CUgraphExec exec);

/* After a free: gives back the rings of graphs that have gone, and all once the model has. */
void gb_streaming_trim(void);

/* @ctx has been destroyed. */
void gb_streaming_forget(CUcontext ctx);

#endif
