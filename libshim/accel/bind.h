/*
 * Binds a launch's operands by value: a word of its parameters that equals the start of a weight is
 * that weight, whatever the kernel and wherever the word is. The step says how the weight is read.
 */
#ifndef GB_BIND_H
#define GB_BIND_H

#include "accel/launch.h"
#include "accel/model.h"
#include "accel/step.h"

/* A fused gate with biases, scales and a shared expert has nine. A launch with more is unclear. */
#define GB_MAX_OPERANDS 16

/* Where the kernel is to find an operand. */
enum gb_path {
	GB_STAYS,
	GB_STAGED,   /* all of it, in a buffer */
	GB_GATHERED, /* the experts in use, at their usual offsets in a buffer */
	GB_SLOTTED,  /* the experts in use, in the cache's slots */
	GB_SCALED,   /* a word for each expert, listed by slot */
	GB_IDS,	     /* translated to slots */
	GB_CELLS,    /* the keys or values that attention can read, in a buffer */
};

/* Words with one value are separate operands. */
struct gb_operand {
	struct gb_word word;
	struct gb_weight *weight;     /* NULL unless it is in a model that has spilled */
	const struct gb_use *use;     /* NULL if the step does not use it as a weight */
	const struct gb_cells *cells; /* NULL unless it is attention's keys or values */

	enum gb_path path;
	CUdeviceptr copy; /* the word's new value, once there is a copy; else 0 */
};

struct gb_binding {
	struct gb_call call;
	const struct gb_step *step; /* or NULL */
	unsigned int count;
	struct gb_operand operands[GB_MAX_OPERANDS];

	const struct gb_ids *ids;	      /* that all the experts are read by, or NULL */
	struct gb_operand *named_ids;	      /* NULL unless the launch names those, once */
	const struct gb_attention *attention; /* that the launch computes, or NULL */

	bool spilled; /* it names a weight that is outside VRAM */
	bool writes;  /* it may write a weight of which there may be a copy */
	bool unclear; /* it has too many operands, or cannot be launched again */
};

#define gb_for_each_operand(operand, binding)                               \
	for (typeof(&(binding)->operands[0]) operand = (binding)->operands; \
	     (operand) < (binding)->operands + (binding)->count; (operand)++)

/* Every operand stays, until a rung is planned. */
void gb_bind(struct gb_binding *binding, const struct gb_call *call, struct gb_model *models);

/* Whether the launch has a word with this value. */
bool gb_binding_names(const struct gb_binding *binding, CUdeviceptr addr);

/* The operand that is at the place of @word, or NULL. */
const struct gb_operand *gb_operand_at(const struct gb_binding *binding,
				       const struct gb_word *word);

/* Whether the operand is the start of a tensor that is read by the binding's ids. */
bool gb_is_indexed(const struct gb_binding *binding, const struct gb_operand *operand);

/* Launches the kernel with the operands' copies, and with nothing else changed. */
CUresult gb_binding_launch(const struct gb_binding *binding, bool may_start_early);

#endif
