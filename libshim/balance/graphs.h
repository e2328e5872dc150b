/*
 * A CUDA graph is captured for one placement of memory. It stays right under any other, but it
 * reads in place what has spilled since, and so an adapter has its engine capture again.
 *
 * A graph also fixes the kind of the memory that its copy nodes name. So registered extents that it
 * stages cannot leave RAM while it lives. When a plan wants them, new graphs stage with a kernel,
 * which is a little slower and fixes nothing. Once the old graphs have gone, the extents move, and
 * the engine captures once more.
 */
#ifndef GB_GRAPHS_H
#define GB_GRAPHS_H

#include "cuda/driver.h"
#include "memory/region.h"

/* Changes whenever the graphs that were captured until then should be captured again. Never 0. */
extern atomic_uint gb_graph_generation;

/* That of the first capture which this thread has begun since it set this to 0. */
extern _Thread_local unsigned int gb_captured_generation;

/* Inside the gate, as a capture begins. */
void gb_graph_begins(void);

/* Inside the gate, before a capture that has succeeded counts as ended. @graph may be NULL. */
void gb_graph_captured(CUgraph graph);

/*
 * Has a thread of the driver's call @gone once @graph and all that was made from it have gone. If
 * @graph is NULL, or the driver cannot report that, it is never called.
 */
void gb_when_graph_goes(CUgraph graph, void (*gone)(void *data), void *data);

/* For an extent that a plan would move: whether a graph prevents that. If so, it is asked to go. */
bool gb_graph_holds(const struct gb_extent *extent);

/* In a pause, before a plan is carried out. */
void gb_graphs_recount(struct gb_device *dev);

#endif
