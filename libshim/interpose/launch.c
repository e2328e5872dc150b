/* Kernels, graphs and captures: each passes the gate, and may be given to the fast path. */
#include "accel/accel.h"
#include "accel/early.h"
#include "balance/graphs.h"
#include "balance/rebalance.h"
#include "balance/recall.h"
#include "budget/accounts.h"
#include "budget/gate.h"
#include "cuda/captures.h"
#include "engines/torch_work.h"
#include "interpose/hooks.h"

#define LAUNCH(f, stream, zero) \
	.func = (f), .config = { gx, gy, gz, bx, by, bz, shared, (stream) ? (stream) : (zero) }

static void enter(enum gb_patience patience)
{
	gb_rebalance_if_due(patience);
	gb_gate_enter();
}

/*
 * Enters the gate. What is on disk and would be read in place is recalled first, unless a rebalance
 * gives the fast path what it lacked. If that fails, so has the launch, with @err.
 */
static enum gb_verdict accelerate(const struct gb_launch *launch, CUresult *err)
{
	struct gb_disk_read read;
	bool early = false;

	*err = gb_await_weights(launch, &early);
	for (bool again = false; !*err; again = true) {
		enum gb_verdict verdict;

		enter(again ? GB_AT_LENGTH : GB_IF_CONVENIENT);
		verdict = early ? GB_RUN_AND_REPORT : gb_accel_launch(launch);
		if (verdict == GB_LAUNCHED || !gb_accel_reads_disk(launch, &read))
			return verdict;
		gb_gate_leave();
		if (again)
			*err = gb_recall(read.range, read.kernel);
	}
	gb_gate_enter();
	return GB_LAUNCHED;
}

struct passage {
	enum gb_verdict verdict;
	bool announced;
};

static struct passage begin(const struct gb_launch *launch, CUresult *err)
{
	bool announced = gb_paging_is_on();

	if (announced)
		gb_announce_launch(launch, gb_hook_caller);
	return (struct passage){ accelerate(launch, err), announced };
}

static CUresult end(const struct gb_launch *launch, struct passage passage, CUresult err)
{
	if (!err && passage.verdict == GB_RUN_AND_REPORT)
		gb_accel_launched(launch);
	gb_gate_leave();
	gb_paging_submitted(passage.announced);
	return err;
}

CUresult gb_hook_cuLaunchKernel(typeof(gb_cu.cuLaunchKernel) real, CUstream zero, CUfunction f,
				GB_LAUNCH_DIMS, CUstream stream, void **params, void **extra)
{
	struct gb_launch launch = { LAUNCH(f, stream, zero), .params = params, .extra = extra };
	CUresult err;
	struct passage passage = begin(&launch, &err);

	if (passage.verdict != GB_LAUNCHED)
		err = real(f, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
	return end(&launch, passage, err);
}

CUresult gb_hook_cuLaunchCooperativeKernel(typeof(gb_cu.cuLaunchCooperativeKernel) real,
					   CUstream zero, CUfunction f, GB_LAUNCH_DIMS,
					   CUstream stream, void **params)
{
	struct gb_launch launch = { LAUNCH(f, stream, zero), .params = params,
				    .cooperative = true };
	CUresult err;
	struct passage passage = begin(&launch, &err);

	if (passage.verdict != GB_LAUNCHED)
		err = real(f, gx, gy, gz, bx, by, bz, shared, stream, params);
	return end(&launch, passage, err);
}

CUresult gb_hook_cuLaunchKernelEx(typeof(gb_cu.cuLaunchKernelEx) real, CUstream zero,
				  const CUlaunchConfig *config, CUfunction f, void **params,
				  void **extra)
{
	struct gb_launch launch = { .func = f, .params = params, .extra = extra };
	struct passage passage;
	CUresult err;

	if (!config || (config->numAttrs && !config->attrs))
		return real(config, f, params, extra);
	launch.config = *config;
	if (!config->hStream)
		launch.config.hStream = zero;

	passage = begin(&launch, &err);
	if (passage.verdict != GB_LAUNCHED)
		err = real(config, f, params, extra);
	return end(&launch, passage, err);
}

CUresult gb_hook_cuGraphLaunch(typeof(gb_cu.cuGraphLaunch) real, CUstream zero, CUgraphExec graph,
			       CUstream stream)
{
	CUresult err = gb_await_weights(NULL, NULL);

	if (err)
		return err;
	if (gb_paging_is_on()) {
		gb_paging_replay();
		gb_streaming_count_replay(graph);
	}
	enter(GB_IF_CONVENIENT);
	err = gb_accel_graph_launch(real, graph, stream ? stream : zero);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}

/* ggml asks the type of each node, and aborts on one that CUDA's runtime has no name for. */
CUresult gb_hook_cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
	CUresult err = gb_cu.cuGraphNodeGetType(node, type);

	if (err || *type != CU_GRAPH_NODE_TYPE_BATCH_MEM_OP)
		return err;
	gb_gate_enter();
	if (gb_accel_waits_in(node))
		*type = CU_GRAPH_NODE_TYPE_EMPTY;
	gb_gate_leave();
	return CUDA_SUCCESS;
}

/* Nothing can be rebalanced during a capture, and weights on disk cannot be read without that. */
static void enter_to_capture(void)
{
	enter(gb_accounts.disk.now ? GB_AT_LENGTH : GB_IF_CONVENIENT);
	gb_graph_begins();
	gb_capture_expect();
	gb_let_waits_end();
}

static CUresult began(CUstream stream, CUresult err)
{
	gb_capture_began(stream, false, err);
	gb_gate_leave();
	return err;
}

CUresult gb_hook_cuStreamBeginCapture_v2(typeof(gb_cu.cuStreamBeginCapture_v2) real, CUstream zero,
					 CUstream stream, CUstreamCaptureMode mode)
{
	bool is_torchs = gb_paged_regions && gb_torch_calls(gb_hook_caller);
	CUresult err;

	enter_to_capture();
	err = began(stream ? stream : zero, real(stream, mode));
	if (!err && is_torchs)
		gb_streaming_allow(stream ? stream : zero);
	return err;
}

CUresult gb_hook_cuStreamBeginCaptureToGraph(typeof(gb_cu.cuStreamBeginCaptureToGraph) real,
					     CUstream zero, CUstream stream, CUgraph graph,
					     const CUgraphNode *deps, const CUgraphEdgeData *edges,
					     size_t count, CUstreamCaptureMode mode)
{
	enter_to_capture();
	return began(stream ? stream : zero, real(stream, graph, deps, edges, count, mode));
}

CUresult gb_hook_cuStreamBeginRecaptureToGraph(typeof(gb_cu.cuStreamBeginRecaptureToGraph) real,
					       CUstream zero, CUstream stream,
					       CUstreamCaptureMode mode, CUgraph graph,
					       CUgraphRecaptureCallback callback, void *data)
{
	enter_to_capture();
	return began(stream ? stream : zero, real(stream, mode, graph, callback, data));
}

CUresult gb_hook_cuStreamBeginCaptureToCig(typeof(gb_cu.cuStreamBeginCaptureToCig) real,
					   CUstream zero, CUstream stream,
					   CUstreamCigCaptureParams *params)
{
	CUresult err;

	enter_to_capture();
	err = real(stream, params);
	gb_capture_began(stream ? stream : zero, true, err);
	gb_gate_leave();
	return err;
}

/* Some errors end the capture and others leave it open, so the driver is asked which it was. */
CUresult gb_hook_cuStreamEndCapture(typeof(gb_cu.cuStreamEndCapture) real, CUstream zero,
				    CUstream stream, CUgraph *graph)
{
	CUstream named = stream ? stream : zero;
	struct gb_streamer *streamer = gb_streamer_of_capture(named);
	bool was_open, ended;
	CUresult err;

	gb_gate_enter();
	was_open = gb_stream_capturing(named);
	gb_accel_end_capture(named);
	err = real(stream, graph);
	if (!err) {
		gb_graph_captured(graph ? *graph : NULL);
		gb_accel_captured(graph ? *graph : NULL);
	}
	ended = !err || (was_open && !gb_stream_capturing(named));
	if (!err && streamer)
		gb_streamer_captured(streamer, graph ? *graph : NULL);
	if (ended)
		gb_capture_ended(named);
	gb_gate_leave();
	return err;
}

/* A capture that its stream takes with it is never ended. */
CUresult gb_hook_cuStreamDestroy_v2(CUstream stream)
{
	CUresult err;

	gb_gate_enter();
	err = gb_cu.cuStreamDestroy_v2(stream);
	if (!err)
		gb_stream_destroyed(stream);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}
