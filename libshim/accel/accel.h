/*
 * The fast path: the engine's own kernels run on VRAM copies of spilled weights, with pointers
 * changed and nothing else. Unless they say otherwise, these are called inside the gate, with
 * streams that are explicit, never 0.
 */
#ifndef GB_ACCEL_H
#define GB_ACCEL_H

#include "accel/launch.h"
#include "base/rangemap.h"

/* What the fast path is told of the engine that it serves. */
struct gb_adapter {
	const char *product; /* in the name of each kernel that multiplies by a weight */
	/* Says that the fast path does not work with this engine. Any lock may be held. */
	void (*fails)(const char *cause);
};

/* Before the first allocation that has a layout. Takes gb_core_lock. */
void gb_accel_register(const struct gb_adapter *adapter);

enum gb_verdict {
	GB_LAUNCHED,
	GB_RUN_IN_PLACE,
	GB_RUN_AND_REPORT, /* in place, and then gb_accel_launched() */
};

enum gb_verdict gb_accel_launch(const struct gb_launch *launch);

struct gb_disk_read {
	struct gb_range range;
	char kernel[64];
};

/* For a launch that is to run in place: finds one tensor that it names and that is on disk. */
bool gb_accel_reads_disk(const struct gb_launch *launch, struct gb_disk_read *read);

/* Before a step, with no lock held. One that @decodes has only a few tokens. */
void gb_accel_next_step(bool decodes);

/* After a step has ended, with no lock held: frees what probation needed during it. */
void gb_accel_rest(void);

/* After work that may have written weights has been queued: drops the copies of them. */
void gb_accel_launched(const struct gb_launch *launch);
void gb_accel_written(struct gb_range range, CUstream stream);

/* Launches a graph through @real, in order with all else that uses the shim's buffers. */
CUresult gb_accel_graph_launch(CUresult (*real)(CUgraphExec graph, CUstream stream),
			       CUgraphExec graph, CUstream stream);

/* Whether @node, which is a batch of memory operations, is a wait of the fast path's. */
bool gb_accel_waits_in(CUgraphNode node);

/* Before a capture ends: the shim's branches of it must have joined by then. */
void gb_accel_end_capture(CUstream stream);

/* As gb_graph_captured(). */
void gb_accel_captured(CUgraph graph);

#endif
