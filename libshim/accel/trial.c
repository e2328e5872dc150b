/*
 * The room holds the two sets of clones, then the ids, then those copies that no buffer takes.
 *
 * In a capture nothing before the launch has run, so its inputs do not exist yet. The trial then
 * runs on a stream of the shim's, and makes them up.
 */
#include "accel/trial.h"

#include <stdlib.h>
#include <string.h>

#include "accel/attention.h"
#include "accel/paged.h"

#define POISON 0xff
/* A launch that needs more is left for a smaller one of the same kernel to decide. */
#define MOST_ROOM (4 * GiB)
/* As an index this is in range, and as a quantised block or a half it is small but not zero. */
#define HARMLESS_WORD 1U
/* In seconds. A launch that reads the disk has no other way to run, and a disk can be very slow. */
#define LONGEST_WAIT 8
#define LONGEST_WAIT_FOR_DISK 600

/*
 * Freeing pinned RAM waits for the whole GPU, so a room that is outgrown stays until the step ends.
 */
struct gb_trial_ram {
	struct gb_garbage garbage;
	struct gb_trial_ram *outgrown;
	void *room;
};

atomic_bool gb_trial_has_ram;

struct run {
	struct gb_trial *trial;
	const struct gb_workshop *shop;
	CUstream stream;
	bool made_up;
	struct gb_turn turn;
	CUresult err;
	u32 *ids; /* the host's copy */
};

static CUdeviceptr set_at(const struct gb_trial *trial, int index)
{
	return (CUdeviceptr)trial->room + index * trial->clones.size;
}

static void copy(struct run *run, CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	if (!run->err)
		run->err = gb_helper_copy(run->shop->helpers, run->stream, dst, src, size);
}

static void poison(struct run *run, CUdeviceptr start, CUdeviceptr end)
{
	if (!run->err && start < end)
		run->err = gb_cu.cuMemsetD8Async(start, POISON, end - start, run->stream);
}

/* Also after a failure, as what was queued before it may be using the room. */
static void finish(struct run *run)
{
	CUresult err = gb_cu.cuStreamSynchronize(run->stream);

	run->err = run->err ? run->err : err;
}

static bool has_copy(const struct gb_operand *operand)
{
	return operand->path != GB_STAYS && operand->path != GB_IDS;
}

/* What the operand's copy is made from. */
static struct gb_range source_of(const struct gb_operand *operand)
{
	if (operand->cells)
		return (struct gb_range){ operand->cells->addr, gb_cells_size(operand->cells) };
	if (operand->weight)
		return (struct gb_range){ operand->weight->addr, operand->weight->span };
	return operand->use->weight;
}

/* All that a kernel may read around the copy, and room for one expert more. */
static size_t size_for(const struct gb_operand *operand)
{
	return GB_STAGE_ALIGNMENT + source_of(operand).size +
	       (operand->cells ? 0 : operand->use->stride + GB_OVERRUN);
}

/* A buffer of the fast path's that takes the copy, or 0. @used counts those of each kind. */
static CUdeviceptr borrow(const struct run *run, const struct gb_operand *operand,
			  unsigned int used[GB_STAGED_KINDS])
{
	const struct gb_stage *stages = run->shop->stages;
	const struct gb_arena *arena;
	enum gb_staged kind;

	if (operand->cells)
		return gb_attention_buffer(&run->trial->binding, operand,
					   &stages[GB_STAGED_EXPERTS])
			->base;
	if (!operand->weight || operand->weight->tensor->role == GB_ROLE_EXPERT_BIAS ||
	    operand->path == GB_SCALED)
		return 0;
	kind = gb_is_dense(operand->weight->tensor) ? GB_STAGED_MATRICES : GB_STAGED_EXPERTS;
	if (used[kind] == stages[kind].count)
		return 0;
	arena = &stages[kind].buffers[used[kind]++].arena;
	return arena->size >= size_for(operand) ? arena->base : 0;
}

static size_t ids_room(const struct gb_binding *binding)
{
	return binding->ids ? round_up(gb_ids_size(binding->ids), GB_STAGE_ALIGNMENT) : 0;
}

/* Gives each copy its place in the room as it is now. Returns how large the room has to be. */
static size_t lay_out(struct run *run)
{
	struct gb_trial *trial = run->trial;
	size_t size = 2 * trial->clones.size + ids_room(&trial->binding);
	unsigned int used[GB_STAGED_KINDS] = { 0 };

	run->ids = (u32 *)set_at(trial, 2);
	gb_for_each_operand(operand, &trial->binding) {
		CUdeviceptr *place = &trial->places[operand - trial->binding.operands];

		*place = has_copy(operand) ? borrow(run, operand, used) : 0;
		if (has_copy(operand) && !*place) {
			*place = (CUdeviceptr)trial->room + size;
			size += round_up(size_for(operand), GB_STAGE_ALIGNMENT);
		}
	}
	return size + GB_OVERRUN;
}

static void release_ram(struct gb_garbage *garbage, bool alive)
{
	bool pushed = alive && !gb_cu.cuCtxPushCurrent_v2(garbage->ctx);

	for (struct gb_trial_ram *ram = container_of(garbage, struct gb_trial_ram, garbage), *next;
	     ram; ram = next) {
		next = ram->outgrown;
		if (alive)
			gb_cu.cuMemFreeHost(ram->room);
		free(ram);
	}
	if (pushed)
		gb_pop_context();
}

struct gb_garbage *gb_trial_give_up_ram(struct gb_trial *trial)
{
	struct gb_trial_ram *ram = trial->ram;

	trial->ram = NULL;
	trial->room = NULL;
	trial->room_size = 0;
	return ram ? &ram->garbage : NULL;
}

/* With unified addressing, which every 64-bit program has, the GPU finds it at the same address. */
static bool make_room(struct run *run)
{
	struct gb_trial *trial = run->trial;
	size_t size = lay_out(run);
	struct gb_trial_ram *ram;

	if (size <= trial->room_size)
		return true;
	ram = size <= MOST_ROOM ? malloc(sizeof(*ram)) : NULL;
	if (!ram || gb_cu.cuMemHostAlloc(&ram->room, size, CU_MEMHOSTALLOC_DEVICEMAP)) {
		free(ram);
		return false;
	}
	ram->garbage = (struct gb_garbage){ .ctx = gb_current_context(), .release = release_ram };
	ram->outgrown = trial->ram;
	trial->ram = ram;
	trial->room = ram->room;
	trial->room_size = size;
	gb_trial_has_ram = true;
	lay_out(run);
	return true;
}

static size_t id_at(const struct gb_ids *ids, size_t i)
{
	return i / ids->per_token * ids->stride + i % ids->per_token;
}

#define for_each_id(i, ids) \
	for (size_t i = 0; (i) < (size_t)(ids)->tokens * (ids)->per_token; (i)++)

static size_t experts_of(const struct gb_binding *binding)
{
	size_t experts = GB_MAX_EXPERTS;

	gb_for_each_operand(operand, binding)
		if (operand->use && gb_is_indexed(binding, operand))
			experts = min_size(experts, operand->use->experts);
	return experts;
}

/* The launch's own ids within a set; NULL if it does not name them. */
static u32 *ids_in(const struct gb_trial *trial, int set)
{
	const struct gb_binding *binding = &trial->binding;
	size_t offset;

	if (!binding->named_ids ||
	    !gb_clones_locate(&trial->clones,
			      (struct gb_range){ binding->ids->addr, gb_ids_size(binding->ids) },
			      &offset))
		return NULL;
	return (u32 *)(set_at(trial, set) + offset);
}

static void make_up_floats(const struct gb_trial *trial, const struct gb_floats *input)
{
	uint64_t state = 1;
	size_t offset;

	if (!input->range.size || !gb_clones_locate(&trial->clones, input->range, &offset))
		return;
	for (size_t i = 0; i < input->range.size / sizeof(float); i++) {
		state = state * 6364136223846793005ULL + 1;
		((float *)(trial->room + offset))[i] = (float)(int32_t)(state >> 32) / 0x1p31F;
	}
}

/* Only the step's own floats and ids are known for what they are. */
static void make_up_inputs(struct run *run)
{
	const struct gb_trial *trial = run->trial;
	const struct gb_binding *binding = &trial->binding;

	for (size_t i = 0; i < trial->clones.size / sizeof(u32); i++)
		((u32 *)trial->room)[i] = HARMLESS_WORD;
	if (binding->attention)
		make_up_floats(trial, &binding->attention->queries);
	gb_for_each_operand(operand, binding)
		if (operand->use)
			make_up_floats(trial, &operand->use->input);
	if (!binding->ids)
		return;
	for_each_id(i, binding->ids)
		ids_in(trial, 0)[id_at(binding->ids, i)] = (u32)((2 * i + 1) % experts_of(binding));
	memcpy(run->ids, ids_in(trial, 0), gb_ids_size(binding->ids));
}

/* Leaves the two sets equal, and the stream idle. */
static void clone_inputs(struct run *run)
{
	struct gb_trial *trial = run->trial;
	const struct gb_ids *ids = trial->binding.ids;

	if (run->made_up) {
		make_up_inputs(run);
	} else {
		run->err = gb_clones_fill(&trial->clones, run->shop->helpers, run->stream,
					  set_at(trial, 0));
		if (ids)
			copy(run, (CUdeviceptr)run->ids, ids->addr, gb_ids_size(ids));
	}
	copy(run, set_at(trial, 1), set_at(trial, 0), trial->clones.size);
	finish(run);
}

/*
 * Each expert in use moves up by one, and the last to a slot whose number no expert has. A kernel
 * that looks for the experts' numbers among its ids would miss that one, as it would a real slot.
 */
static void choose_slots(struct run *run)
{
	struct gb_trial *trial = run->trial;
	const struct gb_ids *ids = trial->binding.ids;
	size_t experts = experts_of(&trial->binding), last = 0;

	memset(trial->slot_of, 0, sizeof(trial->slot_of));
	for_each_id(i, ids) {
		u32 id = run->ids[id_at(ids, i)];

		if (id >= experts)
			continue;
		trial->slot_of[id] = (unsigned short)(id + 1);
		last = max_size(last, id);
	}
	if (trial->slot_of[last])
		trial->slot_of[last] = (unsigned short)experts;
}

static CUdeviceptr start_of(const struct run *run, const struct gb_operand *operand)
{
	return run->trial->places[operand - run->trial->binding.operands] +
	       source_of(operand).start % GB_STAGE_ALIGNMENT;
}

static CUdeviceptr end_of(const struct run *run, const struct gb_operand *operand)
{
	return run->trial->places[operand - run->trial->binding.operands] + size_for(operand);
}

static void copy_whole(struct run *run, const struct gb_operand *operand)
{
	const struct gb_cells *cells = operand->cells;
	struct gb_range source = source_of(operand);
	CUdeviceptr start = start_of(run, operand);

	poison(run, end_of(run, operand) - size_for(operand), end_of(run, operand));
	for (size_t i = 0; cells && i < cells->sequences; i++)
		copy(run, start + i * cells->stride, cells->addr + i * cells->stride, cells->used);
	if (cells || run->err)
		return;
	if (operand->weight && operand->weight->paged)
		run->err = gb_paged_copy(run->shop->helpers, &run->turn, start, operand->weight);
	else
		copy(run, start, source.start, source.size);
}

/* An expert in use keeps the tail that follows it. */
static void leave_gathered(struct run *run, const struct gb_operand *operand)
{
	CUdeviceptr start = start_of(run, operand), unused = start;
	size_t stride = operand->use->stride;

	for (size_t e = 0; e < operand->use->experts; e++) {
		if (!run->trial->slot_of[e])
			continue;
		poison(run, unused, start + e * stride);
		unused = start + (e + 1) * stride + GB_TAIL;
	}
	poison(run, unused, end_of(run, operand));
}

/* From the last down, so that no expert is overwritten before it has moved. */
static void move_to_slots(struct run *run, const struct gb_operand *operand)
{
	CUdeviceptr start = start_of(run, operand), taken = end_of(run, operand);
	size_t stride = operand->use->stride;

	for (size_t e = experts_of(&run->trial->binding); e--;) {
		CUdeviceptr slot = start + run->trial->slot_of[e] * stride;

		if (!run->trial->slot_of[e])
			continue;
		copy(run, slot, start + e * stride, stride);
		poison(run, slot + stride, taken);
		taken = slot;
	}
	poison(run, start, taken);
}

static void point_at_copy(const struct run *run, struct gb_operand *operand)
{
	operand->copy = start_of(run, operand) + (operand->word.value - source_of(operand).start);
}

static void launch_on(struct run *run, int set)
{
	struct gb_trial *trial = run->trial;

	if (!run->err)
		run->err = gb_clones_launch(&trial->clones, &trial->binding, run->stream,
					    set_at(trial, set));
}

/* What is on disk is read from its whole copy, and all else where it is. */
static void run_reference(struct run *run)
{
	gb_for_each_operand(operand, &run->trial->binding) {
		if (has_copy(operand))
			copy_whole(run, operand);
		if (has_copy(operand) && operand->weight && operand->weight->paged)
			point_at_copy(run, operand);
	}
	launch_on(run, 0);
	finish(run);
}

/* Changes the second set's ids to slots, or with @back to what they were. */
static void translate_ids(const struct run *run, bool back)
{
	const struct gb_trial *trial = run->trial;
	const struct gb_ids *ids = trial->binding.ids;
	u32 *named = ids_in(trial, 1);

	for_each_id(i, ids) {
		size_t at = id_at(ids, i);
		u32 id = run->ids[at], slot = id < GB_MAX_EXPERTS ? trial->slot_of[id] : 0;

		if (slot && named[at] == (back ? slot : id))
			named[at] = back ? id : slot;
	}
}

static void run_candidate(struct run *run)
{
	bool slots = run->trial->binding.ids && gb_first_on(&run->trial->binding, GB_IDS);

	if (run->trial->binding.ids)
		choose_slots(run);
	gb_for_each_operand(operand, &run->trial->binding) {
		if (operand->path == GB_GATHERED)
			leave_gathered(run, operand);
		if (operand->path == GB_SLOTTED || operand->path == GB_SCALED)
			move_to_slots(run, operand);
		if (has_copy(operand))
			point_at_copy(run, operand);
	}
	if (slots)
		translate_ids(run, false);
	launch_on(run, 1);
	finish(run);
	if (slots)
		translate_ids(run, true);
}

static bool sets_differ(const struct gb_trial *trial, size_t size)
{
	return memcmp(trial->room, trial->room + trial->clones.size, size) != 0;
}

static enum gb_outcome compare_runs(struct run *run)
{
	const struct gb_clones *clones = &run->trial->clones;
	size_t compared;

	clone_inputs(run);
	run_reference(run);
	if (run->err)
		return GB_UNDECIDED;
	compared =
		sets_differ(run->trial, clones->tensors_size) ? clones->tensors_size : clones->size;
	/* Inputs that were made up may have given the kernel nothing to do. */
	if (run->made_up && !sets_differ(run->trial, compared))
		return GB_UNDECIDED;
	run_candidate(run);
	if (run->err)
		return GB_UNDECIDED;
	return sets_differ(run->trial, compared) ? GB_FAILED : GB_PASSED;
}

/*
 * What the program has queued may be waiting for the host. After it, the stream has only the trial.
 */
static bool catch_up(const struct run *run)
{
	struct gb_trial *trial = run->trial;
	uint64_t step = trial->binding.step->serial;
	uint64_t seconds = gb_names_paged(&trial->binding) ? LONGEST_WAIT_FOR_DISK : LONGEST_WAIT;

	if ((trial->slow_step != step || seconds > LONGEST_WAIT) &&
	    gb_helpers_catch_up(run->shop->helpers, run->stream, seconds * GB_SECOND))
		return true;
	trial->slow_step = step;
	return false;
}

static enum gb_outcome take_turn(struct run *run)
{
	enum gb_outcome outcome = GB_UNDECIDED;

	if (gb_lane_enter(run->shop->lane, run->stream, &run->turn))
		return outcome;
	for (int kind = 0; !run->err && kind < GB_STAGED_KINDS; kind++)
		run->err = gb_stage_discard(&run->shop->stages[kind], &run->turn);
	if (!run->err && catch_up(run))
		outcome = compare_runs(run);
	/* The trial has left nothing on the stream, so no later turn depends on this. */
	gb_lane_leave(run->shop->lane, &run->turn);
	return outcome;
}

/*
 * A kernel that is not given the ids learns of its experts from lists of its own, which cannot be
 * made up. Nor can a trial show anything if none of the launch's results was found.
 */
static bool can_try(const struct run *run)
{
	const struct gb_trial *trial = run->trial;
	bool needs_ids = run->made_up || gb_first_on(&trial->binding, GB_IDS);

	return trial->clones.size && (!trial->binding.ids || !needs_ids || ids_in(trial, 0));
}

enum gb_outcome gb_trial_run(struct gb_trial *trial, const struct gb_workshop *shop,
			     const struct gb_binding *binding)
{
	struct run run = { trial, shop, binding->call.launch->config.hStream, .err = CUDA_SUCCESS };
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	enum gb_outcome outcome = GB_UNDECIDED;

	run.made_up = gb_stream_capturing(run.stream);
	if (run.made_up)
		run.stream = shop->helpers->side;
	trial->binding = *binding;
	if (binding->named_ids)
		trial->binding.named_ids =
			trial->binding.operands + (binding->named_ids - binding->operands);
	if (gb_clones_find(&trial->clones, &trial->binding) && make_room(&run) && can_try(&run))
		outcome = take_turn(&run);
	gb_restore_capture_mode(mode);
	return outcome;
}
