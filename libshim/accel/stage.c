#include "accel/stage.h"

#include <string.h>

#include "accel/paged.h"
#include "base/stats.h"

/* A layer takes milliseconds. A GPU that takes this long may be waiting for the host. */
#define PATIENCE_MS 200

#define for_each_buffer(buffer, stage)                          \
	for (struct gb_stage_buffer *buffer = (stage)->buffers; \
	     (buffer) < (stage)->buffers + GB_STAGE_BUFFERS; (buffer)++)

CUresult gb_stage_start(struct gb_stage *stage, enum gb_staged kind)
{
	CUresult err = CUDA_SUCCESS;

	stage->kind = kind;
	gb_pace_start(&stage->pace);
	for_each_buffer(buffer, stage) {
		if (!err)
			err = gb_cu.cuEventCreate(&buffer->filled, CU_EVENT_DISABLE_TIMING);
		if (!err)
			err = gb_cu.cuEventCreate(&buffer->read, CU_EVENT_DISABLE_TIMING);
	}
	return err;
}

size_t gb_stage_release(struct gb_stage *stage)
{
	size_t bytes = 0;

	for_each_buffer(buffer, stage) {
		bytes += buffer->arena.size;
		gb_arena_release(&buffer->arena);
	}
	return bytes;
}

void gb_stage_stop(struct gb_stage *stage, bool alive)
{
	for_each_buffer(buffer, stage) {
		if (alive && buffer->filled)
			gb_cu.cuEventDestroy_v2(buffer->filled);
		if (alive && buffer->read)
			gb_cu.cuEventDestroy_v2(buffer->read);
	}
	gb_stage_release(stage);
	*stage = (struct gb_stage){ 0 };
}

/* Probation needs room for one expert more than there are. */
size_t gb_stage_buffer_size(const struct gb_tensor *tensor)
{
	return GB_STAGE_ALIGNMENT + tensor->size + tensor->stride + GB_TAIL + GB_OVERRUN;
}

bool gb_stage_takes(const struct gb_stage *stage, const struct gb_weight *weight)
{
	if (!weight || !weight->spilled || !stage->count ||
	    gb_is_dense(weight->tensor) != (stage->kind == GB_STAGED_MATRICES) ||
	    (!gb_is_dense(weight->tensor) && weight->tensor->role != GB_ROLE_EXPERTS))
		return false;
	for (unsigned int i = 0; i < stage->count; i++)
		if (stage->buffers[i].arena.size < gb_stage_buffer_size(weight->tensor))
			return false;
	return true;
}

static CUdeviceptr place_in(const struct gb_stage_buffer *buffer, const struct gb_weight *weight)
{
	return gb_copy_address(buffer->arena.base, weight->addr);
}

static bool is_in(const struct gb_staged_set *set, const struct gb_weight *weight)
{
	for (int i = 0; set->weights[i]; i++)
		if (set->weights[i] == weight)
			return true;
	return false;
}

/* The buffer that holds @weight, or else the longest unused that holds none of @keep. */
static struct gb_stage_buffer *buffer_for(struct gb_stage *stage, const struct gb_weight *weight,
					  const struct gb_staged_set *keep)
{
	struct gb_stage_buffer *oldest = NULL;

	for (unsigned int i = 0; i < stage->count; i++) {
		struct gb_stage_buffer *buffer = &stage->buffers[i];

		if (buffer->holds == weight)
			return buffer;
		if (is_in(keep, buffer->holds))
			continue;
		if (!oldest || buffer->used < oldest->used)
			oldest = buffer;
	}
	return oldest;
}

static CUresult await(struct gb_stage_buffer *buffer, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	if (buffer->in_flight)
		err = gb_cu.cuStreamWaitEvent(stream, buffer->filled, 0);
	if (!err)
		buffer->in_flight = false;
	return err;
}

/* Each has the tail that follows it. */
static CUresult copy_experts(CUdeviceptr dst, const struct gb_weight *weight,
			     const struct gb_expert_set *set, CUstream stream)
{
	const struct gb_tensor *tensor = weight->tensor;

	return gb_stage_ranges(dst,
			       (struct gb_ranges){ weight->addr, tensor->stride + GB_TAIL,
						   tensor->stride, tensor->experts, weight->span,
						   set->bits },
			       stream);
}

static CUresult fill(const struct gb_stage *stage, CUdeviceptr dst, CUstream stream,
		     const struct gb_weight *weight, struct gb_expert_set *present)
{
	if (stage->kind == GB_STAGED_MATRICES)
		return gb_stage_ranges(dst + (weight->far.start - weight->addr),
				       gb_one_range(weight->far.start, weight->far.size), stream);
	if (weight->group && weight->group == stage->learned)
		*present = gb_batch_misses(weight->group);
	else
		*present = gb_guess_batch(weight, &stage->pace);
	return copy_experts(dst, weight, present, stream);
}

/*
 * What fill() left out. A matrix's ends share their granules with its neighbours, and so are
 * mostly in VRAM: the link would be idle while the copy engine moved those.
 */
static CUresult copy_ends(const struct gb_helpers *helpers, CUstream stream, CUdeviceptr dst,
			  const struct gb_weight *weight)
{
	size_t head = weight->far.start - weight->addr, tail = head + weight->far.size;
	CUresult err = gb_helper_copy(helpers, stream, dst, weight->addr, head);

	return err ? err :
		     gb_helper_copy(helpers, stream, dst + tail, weight->addr + tail,
				    weight->span - tail);
}

static bool has_any(const struct gb_expert_set *set)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->bits); i++)
		if (set->bits[i])
			return true;
	return false;
}

static CUresult obtain(struct gb_stage *stage, struct gb_stage_buffer *buffer, CUstream stream,
		       const struct gb_weight *weight)
{
	CUresult err = await(buffer, stream);

	if (err)
		return err;
	buffer->used = ++stage->clock;
	if (buffer->holds == weight) {
		gb_stats.prefetched +=
			stage->kind == GB_STAGED_MATRICES || has_any(&buffer->present);
		return CUDA_SUCCESS;
	}
	err = fill(stage, place_in(buffer, weight), stream, weight, &buffer->present);
	buffer->holds = err ? NULL : weight;
	return err;
}

/* What a buffer will hold when a graph is replayed cannot be known, so it is always filled. */
static CUresult copy_in_graph(struct gb_stage *stage, const struct gb_turn *turn,
			      unsigned int index, const struct gb_weight *weight,
			      struct gb_expert_set *present)
{
	struct gb_branch *branch = &turn->capture->branches[stage->kind];
	CUresult err = gb_branch_claim(branch, turn->stream, index), joined;

	if (!err)
		err = fill(stage, place_in(&stage->buffers[index], weight),
			   branch->side_stream.side, weight, present);
	joined = gb_side_stream_join(&branch->side_stream, turn->stream);
	return err ? err : joined;
}

static bool holds_all_of(const struct gb_stage_buffer *buffer, const struct gb_weight *weight)
{
	for (size_t i = 0; i < ARRAY_SIZE(buffer->present.bits); i++)
		if (~buffer->present.bits[i])
			return false;
	return buffer->holds == weight;
}

/* On the turn's own stream. An engine that converts experts has a launch for each of a tensor. */
static CUresult copy_from_disk(struct gb_stage *stage, const struct gb_helpers *helpers,
			       const struct gb_turn *turn, struct gb_stage_buffer *buffer,
			       struct gb_weight *weight)
{
	CUresult err;

	if (turn->capture)
		err = gb_branch_use(&turn->capture->branches[stage->kind],
				    (unsigned int)(buffer - stage->buffers));
	else
		err = await(buffer, turn->stream);
	if (!err && (turn->capture || !holds_all_of(buffer, weight)))
		err = gb_paged_copy(helpers, turn, place_in(buffer, weight), weight);
	if (!turn->capture) {
		buffer->used = ++stage->clock;
		buffer->holds = err ? NULL : weight;
		memset(&buffer->present, 0xff, sizeof(buffer->present));
	}
	return err;
}

CUresult gb_stage_in(struct gb_stage *stage, const struct gb_helpers *helpers,
		     const struct gb_turn *turn, const struct gb_staged_set *set,
		     struct gb_weight *weight, struct gb_expert_set *present, CUdeviceptr *copy)
{
	struct gb_stage_buffer *buffer;
	CUresult err;

	if (turn->capture)
		buffer =
			&stage->buffers[turn->capture->branches[stage->kind].copies % stage->count];
	else
		buffer = buffer_for(stage, weight, set);
	*copy = place_in(buffer, weight);

	if (weight->paged && !present) {
		err = copy_from_disk(stage, helpers, turn, buffer, weight);
	} else if (turn->capture) {
		err = copy_in_graph(stage, turn, (unsigned int)(buffer - stage->buffers), weight,
				    present);
	} else {
		err = obtain(stage, buffer, turn->stream, weight);
		if (present)
			*present = buffer->present;
	}
	if (!err && !weight->paged && stage->kind == GB_STAGED_MATRICES)
		err = copy_ends(helpers, turn->stream, *copy, weight);
	return err;
}

static bool prefetch(struct gb_stage *stage, struct gb_stage_buffer *buffer, CUstream side,
		     const struct gb_weight *weight)
{
	buffer->used = ++stage->clock;
	if (buffer->holds == weight)
		return true;
	buffer->holds = NULL;
	if (gb_cu.cuStreamWaitEvent(side, buffer->read, 0) ||
	    fill(stage, place_in(buffer, weight), side, weight, &buffer->present))
		return false;
	if (gb_cu.cuEventRecord(buffer->filled, side)) {
		gb_cu.cuStreamSynchronize(side);
		return false;
	}
	buffer->in_flight = true;
	buffer->holds = weight;
	return true;
}

/* Adds to a buffer what was not guessed. No kernel is reading it. */
static void top_up(struct gb_stage_buffer *buffer, CUstream side, const struct gb_weight *weight)
{
	struct gb_expert_set lacking = gb_batch_misses(weight->group);
	CUresult err;

	for (size_t i = 0; i < ARRAY_SIZE(lacking.bits); i++) {
		lacking.bits[i] &= ~buffer->present.bits[i];
		buffer->present.bits[i] |= lacking.bits[i];
	}
	err = copy_experts(place_in(buffer, weight), weight, &lacking, side);
	buffer->in_flight = true;
	if (gb_cu.cuEventRecord(buffer->filled, side))
		gb_cu.cuStreamSynchronize(side);
	if (err)
		buffer->holds = NULL;
}

/* Only a layer that had guesses tells whether there were enough. */
static void adjust_pace(struct gb_stage *stage)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	bool guessed = false, arrived = true;

	for_each_buffer(buffer, stage) {
		if (!buffer->holds || !buffer->in_flight || !has_any(&buffer->present))
			continue;
		guessed = true;
		arrived &= !gb_cu.cuEventQuery(buffer->filled);
	}
	gb_restore_capture_mode(mode);
	if (guessed)
		gb_pace_adjust(&stage->pace, arrived);
}

/* Once the stream has caught up, so has every earlier turn, and the side stream need not wait. */
void gb_stage_learn(struct gb_stage *stage, const struct gb_helpers *helpers, CUstream stream,
		    const struct gb_staged_set *set, uint64_t serial)
{
	if (stage->slow_step == serial || !gb_helpers_catch_up(helpers, stream, PATIENCE_MS)) {
		stage->slow_step = serial;
		return;
	}
	adjust_pace(stage);
	stage->learned = set->weights[0]->group;
	for (int i = 0; set->weights[i] && set->weights[i]->group == stage->learned; i++) {
		struct gb_stage_buffer *buffer = buffer_for(stage, set->weights[i], set);

		if (buffer->holds == set->weights[i])
			top_up(buffer, helpers->side, set->weights[i]);
		else
			prefetch(stage, buffer, helpers->side, set->weights[i]);
	}
}

static void note_use(struct gb_stage *stage, CUstream stream, struct gb_weight *weight)
{
	if (stage->last)
		stage->last->successor = weight;
	stage->last = weight;
	for_each_buffer(buffer, stage)
		if (buffer->holds == weight && gb_cu.cuEventRecord(buffer->read, stream))
			stage->behind = true;
}

void gb_stage_ahead(struct gb_stage *stage, const struct gb_helpers *helpers,
		    const struct gb_lane *lane, CUstream stream, const struct gb_staged_set *set)
{
	struct gb_staged_set next = { 0 };
	struct gb_weight *at;

	for (int i = 0; set->weights[i]; i++)
		note_use(stage, stream, set->weights[i]);

	if (stage->behind && gb_cu.cuStreamWaitEvent(helpers->side, lane->last, 0))
		return;
	stage->behind = false;

	at = stage->last;
	for (unsigned int i = 0; i + 1 < stage->count && gb_stage_takes(stage, at->successor); i++)
		next.weights[i] = at = at->successor;
	for (int i = 0; (at = next.weights[i]); i++)
		if (!at->paged && !prefetch(stage, buffer_for(stage, at, &next), helpers->side, at))
			return;
}

CUresult gb_stage_discard(struct gb_stage *stage, const struct gb_turn *turn)
{
	CUresult err = CUDA_SUCCESS;

	/* The rest is done when the graph is launched. */
	if (turn->capture) {
		turn->capture->branches[stage->kind].caught_up = false;
		return CUDA_SUCCESS;
	}
	stage->behind = true;
	for_each_buffer(buffer, stage) {
		buffer->holds = NULL;
		if (!err)
			err = await(buffer, turn->stream);
	}
	return err;
}

void gb_stage_empty(struct gb_stage *stage)
{
	for_each_buffer(buffer, stage)
		buffer->holds = NULL;
}

void gb_stage_forget(struct gb_stage *stage, struct gb_model *models)
{
	stage->last = NULL;
	stage->learned = NULL;
	gb_stage_empty(stage);
	gb_for_each_model(model, models)
		gb_for_each_weight(weight, model)
			weight->successor = NULL;
}
