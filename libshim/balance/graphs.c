#include "balance/graphs.h"

#include "balance/state.h"
#include "cuda/captures.h"

atomic_uint gb_graph_generation = 1;
_Thread_local unsigned int gb_captured_generation;

void gb_graph_begins(void)
{
	if (!gb_captured_generation)
		gb_captured_generation = gb_graph_generation;
}

void gb_when_graph_goes(CUgraph graph, void (*gone)(void *data), void *data)
{
	CUuserObject object;

	if (graph &&
	    !gb_cu.cuUserObjectCreate(&object, data, gone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
		gb_cu.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

static void let_go(void *device)
{
	struct gb_device *dev = device;

	if (!--dev->holding_graphs && dev->graphs_in_the_way)
		gb_rebalance_soon(dev);
}

/* Of captures that are open together, any may have the copy nodes, so each counts. */
void gb_graph_captured(CUgraph graph)
{
	for (struct gb_device *dev = gb_devices; dev < gb_devices + GB_MAX_DEVICES; dev++) {
		if (dev->holding_epoch != gb_capture_epoch() + 1)
			continue;
		dev->holding_graphs++;
		gb_when_graph_goes(graph, let_go, dev);
	}
}

/* The flag is set before the count is read again, so that let_go() cannot miss it. */
bool gb_graph_holds(const struct gb_extent *extent)
{
	struct gb_device *dev = extent->region->dev;

	if (!extent->staged_by_graph || !dev->holding_graphs)
		return false;
	if (!atomic_exchange(&dev->graphs_in_the_way, true))
		gb_graph_generation++;
	return dev->holding_graphs;
}

void gb_graphs_recount(struct gb_device *dev)
{
	gb_assert_held(GB_RANK_GATE);
	if (dev->holding_graphs)
		return;
	gb_for_each_described(region, dev)
		gb_for_each_extent(extent, region)
			extent->staged_by_graph = false;
	if (atomic_exchange(&dev->graphs_in_the_way, false))
		gb_graph_generation++;
}
