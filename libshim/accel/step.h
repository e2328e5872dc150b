/*
 * What one step of an engine does with its weights and its KV cache, in terms that do not depend
 * on the engine. A launch shows only where its pointers are; this says what they mean.
 *
 * A step belongs to the thread that computes it, and lasts as long as that call. Its source is
 * asked at the first launch, so a step that only replays CUDA graphs costs nothing.
 */
#ifndef GB_STEP_H
#define GB_STEP_H

#include "base/rangemap.h"
#include "cuda/driver.h"

/* From the most that can be done with a weight to the least. */
enum gb_reading {
	GB_READ_BY_IDS,	 /* only the experts that one tensor of ids names */
	GB_READ_WHOLE,	 /* as a matrix, by kernels that do not keep its address */
	GB_READ_SOMEHOW, /* sparsely, or through a pointer that a kernel stores for a later one */
	GB_WRITTEN,
};

/* Experts, as 32-bit integers. Token t's start at addr[t * stride]. */
struct gb_ids {
	const void *name; /* tells tensors apart, as their addresses repeat from layer to layer */
	CUdeviceptr addr;
	unsigned int per_token, tokens, stride;
};

/* What a weight or the keys are multiplied by. All zeros unless that is floats. */
struct gb_floats {
	struct gb_range range;
	size_t columns, stride; /* from one column to the next, in floats */
};

/* Floats that are added to a product, one to each row. Only guesses read them. */
struct gb_bias {
	CUdeviceptr addr; /* 0 if there are none */
	bool after_sigmoid;
};

struct gb_use {
	struct gb_range weight;
	enum gb_reading reading;
	size_t row;	 /* in bytes */
	size_t shape[3]; /* in elements */
	struct gb_floats input;
	struct gb_bias bias;

	/* Only for GB_READ_BY_IDS. */
	struct gb_ids ids;
	size_t experts, stride; /* bytes per expert */
};

/* What attention may read of the keys, or of the values: the first bytes of each sequence. */
struct gb_cells {
	CUdeviceptr addr;
	size_t used, stride, sequences;
};

struct gb_attention {
	struct gb_floats queries;
	CUdeviceptr mask;
	struct gb_cells cells[2]; /* the keys, and the values */
};

struct gb_step;

/* One way of learning what a step does. Both functions are called inside the gate. */
struct gb_step_source {
	/* Calls gb_step_add_use() and gb_step_add_attention(). False if it cannot tell. */
	bool (*read)(struct gb_step *step);
	/*
	 * How many bytes from @addr on can belong to a tensor of the step that is no weight, or 0.
	 * Sets @starts if such a tensor, or a view of one, starts there.
	 */
	size_t (*extent)(const struct gb_step *step, CUdeviceptr addr, bool *starts);
};

struct gb_step {
	/* Set by whoever begins it, with all else zero. */
	const struct gb_step_source *source;
	const void *engine;
	void *graph;
	bool rehearsal; /* its launches are thrown away, and their pointers may lead nowhere */

	struct gb_step *outer;
	uint64_t serial; /* 0 until the source has been asked, and then unlike any other step's */
	bool known;
	size_t use_count, attention_count;
	struct gb_use *uses; /* in address order, one for each weight */
	struct gb_attention *attentions;
};

/* On one thread, around the engine's call. Steps may nest. */
void gb_step_begin(struct gb_step *step);
void gb_step_end(struct gb_step *step);

/* The step that this thread is computing; NULL if there is none, or nothing is known of it. */
const struct gb_step *gb_step_current(void);

/* For a source. A weight may be added any number of times. False if memory ran out. */
bool gb_step_add_use(struct gb_step *step, const struct gb_use *use);
bool gb_step_add_attention(struct gb_step *step, const struct gb_attention *attention);

/* The use of the weight that starts at @addr, or NULL. @step may be NULL. */
const struct gb_use *gb_step_use(const struct gb_step *step, CUdeviceptr addr);

/* In bytes, from the first to the last. */
static inline size_t gb_ids_size(const struct gb_ids *ids)
{
	return ((size_t)(ids->tokens - 1) * ids->stride + ids->per_token) * sizeof(uint32_t);
}

static inline size_t gb_cells_size(const struct gb_cells *cells)
{
	return (cells->sequences - 1) * cells->stride + cells->used;
}

#endif
