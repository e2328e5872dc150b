/* Stream capture, what it forbids, and the graphs that it makes. */
#include <stdlib.h>

#include "sim/stream.h"

#define MAX_USER_OBJECTS 8

struct CUuserObject_st {
	void (*destroy)(void *data);
	void *data;
	unsigned int references;
};

/* A CUgraph or a CUgraphExec. */
struct graph {
	struct sim_object object;
	CUcontext ctx;
	struct sim_work_list work;
	sim_mark end;	      /* in @work */
	sim_mark last_launch; /* in the queue: launches of one graph do not overlap */
	CUuserObject owned[MAX_USER_OBJECTS];
};

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_mode(CUstreamCaptureMode mode)
{
	return mode >= CU_STREAM_CAPTURE_MODE_GLOBAL && mode <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

static bool forbids_unsafe_calls(const struct sim_capture *capture)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	if (capture->thread == sim_thread_id())
		return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult sim_check_unsafe(void)
{
	CUresult err = CUDA_SUCCESS;

	sim_for_each(struct sim_capture, capture, SIM_OBJECT_CAPTURE) {
		if (forbids_unsafe_calls(capture)) {
			capture->invalidated = true;
			err = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
		}
	}
	return err;
}

bool sim_break_captures(CUcontext ctx, bool only_blocking)
{
	bool any = false;

	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM) {
		if (stream->ctx == ctx && stream->capture && (stream->blocking || !only_blocking)) {
			stream->capture->invalidated = true;
			any = true;
		}
	}
	return any;
}

void sim_capture_free(struct sim_capture *capture)
{
	sim_for_each(struct CUstream_st, stream, SIM_OBJECT_STREAM) {
		if (stream->capture == capture) {
			stream->capture = NULL;
			stream->captured_tail = 0;
		}
	}
	sim_work_clear(&capture->work);
	sim_object_free(capture);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode previous = thread_mode;

	if (!mode || !is_mode(*mode))
		return CUDA_ERROR_INVALID_VALUE;
	thread_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	static cuuint64_t last_id;
	SIM_ENTER(0);
	CUresult err = is_mode(mode) ? sim_stream_find(&stream) : CUDA_ERROR_INVALID_VALUE;

	if (err)
		return err;
	if (stream->legacy)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (stream->capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	stream->capture = sim_object_new(SIM_OBJECT_CAPTURE, sizeof(*stream->capture), true);
	stream->capture->id = ++last_id;
	stream->capture->origin = stream;
	stream->capture->mode = mode;
	stream->capture->thread = sim_thread_id();
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUresult err = status ? sim_stream_find(&stream) : CUDA_ERROR_INVALID_VALUE;

	if (err)
		return err;
	sim_for_each(struct CUstream_st, other, SIM_OBJECT_STREAM)
		if (stream->legacy && other->ctx == stream->ctx && other->blocking &&
		    other->capture)
			return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

	*status = CU_STREAM_CAPTURE_STATUS_NONE;
	if (!stream->capture)
		return CUDA_SUCCESS;
	*status = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED :
						 CU_STREAM_CAPTURE_STATUS_ACTIVE;
	if (id && !stream->capture->invalidated)
		*id = stream->capture->id;
	return CUDA_SUCCESS;
}

/* Whether all the work comes before @end. */
static bool is_joined(const struct sim_work_list *work, sim_mark end)
{
	bool *reached = sim_zalloc(work->count + 1);
	bool joined = true;

	reached[end] = true;
	for (sim_mark mark = work->count; mark; mark--) {
		const struct sim_work *item = &work->items[mark - 1];

		if (reached[mark])
			reached[item->after[0]] = reached[item->after[1]] = true;
		else if (item->run)
			joined = false;
	}
	free(reached);
	return joined;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, void (*destroy)(void *data),
			    unsigned int count, unsigned int flags)
{
	SIM_ENTER(0);

	if (!object || !destroy || !count || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
		return CUDA_ERROR_INVALID_VALUE;
	*object = sim_zalloc(sizeof(**object));
	**object = (struct CUuserObject_st){ destroy, data, count };
	return CUDA_SUCCESS;
}

/* Only to hand over one reference. */
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned int count,
				 unsigned int flags)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct graph *owner = sim_object_find(SIM_OBJECT_GRAPH, graph);
	size_t i = 0;

	if (!owner || !object || count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE)
		return CUDA_ERROR_INVALID_VALUE;
	while (owner->owned[i])
		if (++i == MAX_USER_OBJECTS)
			sim_die("too many user objects in a graph");
	owner->owned[i] = object;
	return CUDA_SUCCESS;
}

/* Gives @graph the user objects of @source, which may be NULL, in place of its own. */
static void inherit(struct graph *graph, const struct graph *source)
{
	for (size_t i = 0; i < MAX_USER_OBJECTS; i++) {
		CUuserObject old = graph->owned[i];

		graph->owned[i] = source ? source->owned[i] : NULL;
		if (graph->owned[i])
			graph->owned[i]->references++;
		if (old && !--old->references) {
			old->destroy(old->data);
			free(old);
		}
	}
}

static void *new_graph(enum sim_kind kind, CUcontext ctx, const struct sim_work_list *work,
		       sim_mark end)
{
	struct graph *graph = sim_object_new(kind, sizeof(*graph), true);

	graph->ctx = ctx;
	graph->end = end;
	sim_work_splice(&graph->work, work, 0);
	return graph;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	SIM_ENTER(SIM_INFALLIBLE);
	CUresult err = sim_stream_find(&stream);
	struct sim_capture *capture;

	if (err)
		return err;
	capture = stream->capture;
	if (!capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	if (capture->origin != stream) {
		capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
	}

	if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != sim_thread_id())
		err = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
	else if (capture->invalidated)
		err = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	else if (!is_joined(&capture->work, stream->captured_tail))
		err = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
	if (graph)
		*graph = err ? NULL :
			       new_graph(SIM_OBJECT_GRAPH, stream->ctx, &capture->work,
					 stream->captured_tail);
	sim_capture_free(capture);
	return err;
}

/* With @nodes, there is room for them all. */
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
	SIM_ENTER(SIM_INFALLIBLE);
	struct graph *owner = sim_object_find(SIM_OBJECT_GRAPH, graph);

	if (!owner || !count)
		return CUDA_ERROR_INVALID_VALUE;
	*count = owner->work.count;
	for (size_t i = 0; nodes && i < *count; i++)
		nodes[i] = (CUgraphNode)&owner->work.items[i];
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
	SIM_ENTER(SIM_CONTEXT | SIM_CREATES);
	struct graph *source = sim_object_find(SIM_OBJECT_GRAPH, graph);

	if (!exec || !source || flags)
		return CUDA_ERROR_INVALID_VALUE;
	*exec = new_graph(SIM_OBJECT_EXEC, source->ctx, &source->work, source->end);
	inherit((struct graph *)*exec, source);
	return CUDA_SUCCESS;
}

static bool same_topology(const struct graph *a, const struct graph *b)
{
	if (a->work.count != b->work.count || a->end != b->end)
		return false;
	for (size_t i = 0; i < a->work.count; i++) {
		const struct sim_work *x = &a->work.items[i], *y = &b->work.items[i];

		if (x->run != y->run || x->after[0] != y->after[0] || x->after[1] != y->after[1])
			return false;
	}
	return true;
}

/* Launches that are queued have their own copy of the work, and keep the old parameters. */
CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
	SIM_ENTER(0);
	struct graph *target = sim_object_find(SIM_OBJECT_EXEC, exec);
	struct graph *source = sim_object_find(SIM_OBJECT_GRAPH, graph);

	if (!target || !source || !info)
		return CUDA_ERROR_INVALID_VALUE;
	*info = (CUgraphExecUpdateResultInfo){ CU_GRAPH_EXEC_UPDATE_SUCCESS, NULL, NULL };
	if (!same_topology(target, source)) {
		info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
		return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
	}
	sim_work_clear(&target->work);
	target->work.retired = 0;
	sim_work_splice(&target->work, &source->work, 0);
	inherit(target, source);
	return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
	SIM_ENTER(0);
	struct graph *graph = sim_object_find(SIM_OBJECT_EXEC, exec);
	CUresult err = graph ? sim_stream_use(&stream) : CUDA_ERROR_INVALID_VALUE;
	sim_mark start;

	if (err)
		return err;
	if (stream->capture) {
		stream->capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	}
	if (!graph->end)
		return CUDA_SUCCESS;
	start = sim_work_join(&sim_queue, stream->ctx, sim_stream_order(stream),
			      graph->last_launch);
	stream->tail = sim_work_splice(&sim_queue, &graph->work, start) + graph->end;
	graph->last_launch = stream->tail;
	return CUDA_SUCCESS;
}

static CUresult destroy(struct graph *graph)
{
	if (!graph)
		return CUDA_ERROR_INVALID_VALUE;
	inherit(graph, NULL);
	sim_work_clear(&graph->work);
	sim_object_free(graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	SIM_ENTER(SIM_INFALLIBLE);

	return destroy(sim_object_find(SIM_OBJECT_GRAPH, graph));
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
	SIM_ENTER(SIM_INFALLIBLE);

	return destroy(sim_object_find(SIM_OBJECT_EXEC, exec));
}

void sim_drop_graphs(CUcontext ctx)
{
	for (enum sim_kind kind = SIM_OBJECT_GRAPH; kind <= SIM_OBJECT_EXEC; kind++)
		sim_for_each(struct graph, graph, kind)
			if (graph->ctx == ctx)
				destroy(graph);
}
