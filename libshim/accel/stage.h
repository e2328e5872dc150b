/*
 * Copies a spilled tensor to VRAM for the launch that reads it, ahead of time where it can. Of a
 * tensor of experts it copies only those that are guessed, and leaves the rest to the gather.
 */
#ifndef GB_STAGE_H
#define GB_STAGE_H

#include "accel/experts/guess.h"
#include "accel/ranges.h"

struct gb_stage_buffer {
	struct gb_arena arena;
	const struct gb_weight *holds; /* or will, once @filled has passed; NULL if unknown */
	struct gb_expert_set present;  /* if that is experts */
	bool in_flight; /* on the side stream, and no turn has waited for @filled yet */
	CUevent filled, read;
	unsigned long used;
};

/* All zeros is stopped. */
struct gb_stage {
	enum gb_staged kind;
	struct gb_stage_buffer buffers[GB_STAGE_BUFFERS];
	unsigned int count; /* of those, in use */
	struct gb_pace pace;
	struct gb_weight *last; /* the one staged most recently */
	unsigned long clock;

	/* See gb_stage_learn(). */
	const struct gb_group *learned; /* whose news is of the batch in hand; only ever a guess */
	uint64_t slow_step;		/* in which the GPU was too slow to wait for */

	bool behind; /* the side stream must wait for the lane before it copies again */
};

CUresult gb_stage_start(struct gb_stage *stage, enum gb_staged kind);
void gb_stage_stop(struct gb_stage *stage, bool alive);

/* Gives up the buffers' VRAM, and returns its size. The GPU is drained, and no graph names them. */
size_t gb_stage_release(struct gb_stage *stage);

/* The size of a buffer that takes @tensor. */
size_t gb_stage_buffer_size(const struct gb_tensor *tensor);
bool gb_stage_takes(const struct gb_stage *stage, const struct gb_weight *weight);

/* The weights that one launch has in the buffers of a stage. The list ends with NULL. */
struct gb_staged_set {
	struct gb_weight *weights[GB_STAGE_BUFFERS + 1];
};

/*
 * Outside a capture, after gb_admit has been queued for the group of @set in the step with this
 * @serial: waits a short while for the GPU to tell which experts the batch lacks, and starts to
 * copy exactly those. The copy engine reads RAM a tenth faster than a gather does, and can fetch
 * the layer's next matrix while this one is used. Whatever happens, the gather makes up the rest.
 */
void gb_stage_learn(struct gb_stage *stage, const struct gb_helpers *helpers, CUstream stream,
		    const struct gb_staged_set *set, uint64_t serial);

/*
 * Sets @copy to the address of a copy of @weight, which is one of @set. For a gather, @present gets
 * the experts that the copy has. Without @present, experts must be paged, and are all copied.
 */
CUresult gb_stage_in(struct gb_stage *stage, const struct gb_helpers *helpers,
		     const struct gb_turn *turn, const struct gb_staged_set *set,
		     struct gb_weight *weight, struct gb_expert_set *present, CUdeviceptr *copy);

/* After that turn: starts to copy what came next last time. If this is not called, set @behind. */
void gb_stage_ahead(struct gb_stage *stage, const struct gb_helpers *helpers,
		    const struct gb_lane *lane, CUstream stream, const struct gb_staged_set *set);

/* In a turn that may change weights, or write the buffers by other means. */
CUresult gb_stage_discard(struct gb_stage *stage, const struct gb_turn *turn);

/* When weights may have moved: a buffer has only the part of a matrix that was outside VRAM. */
void gb_stage_empty(struct gb_stage *stage);

/* Drops every pointer to a weight. The GPU is drained. */
void gb_stage_forget(struct gb_stage *stage, struct gb_model *models);

#endif
