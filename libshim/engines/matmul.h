/* A launch of an engine's matrix kernel, in terms that do not depend on the engine. */
#ifndef GB_MATMUL_H
#define GB_MATMUL_H

#include "engines/launch.h"

enum gb_operand {
	GB_OP_X,    /* the weights */
	GB_OP_GATE, /* second weights, of the same shape */
	GB_OP_X_BIAS,
	GB_OP_GATE_BIAS,
	GB_OP_X_SCALE, /* with ids, one 32-bit word for each expert */
	GB_OP_GATE_SCALE,
	GB_OP_IDS,    /* matrix-vector: the experts to use, as int32 */
	GB_OP_BOUNDS, /* matrix-matrix: expert e is used if bounds[e + 1] > bounds[e] */
	GB_OP_INPUT,  /* only if it is floats: the first column that the weights multiply */
	GB_OP_KEYS,
	GB_OP_VALUES,
	GB_OP_DST,
	GB_OP_PARTIAL, /* sums that a following kernel adds to the result */
	GB_OPERANDS,
};

/* With GB_OP_IDS, the operands up to here are the ones that a slot of the cache holds. */
#define GB_INDEXED_OPERANDS (GB_OP_GATE_BIAS + 1)

enum gb_matmul_kind {
	GB_MATMUL_DENSE, /* may read all of the weights */
	GB_MATMUL_IDS,
	GB_MATMUL_BOUNDS,
	GB_MATMUL_ATTENTION,
	GB_MATMUL_IN_PLACE, /* known to write only its outputs, but not which weights it reads */
};

/* What attention reads of the keys, or of the values: the first bytes of each sequence. */
struct gb_cells {
	size_t used, stride;
};

struct gb_matmul {
	const struct gb_launch *launch;
	const struct gb_signature *signature;
	enum gb_matmul_kind kind;
	CUdeviceptr ptr[GB_OPERANDS]; /* 0 where there is none */

	unsigned int count;		 /* of one token's ids, or of experts in the bounds */
	unsigned int tokens, ids_stride; /* token t's ids start at ids[t * ids_stride] */
	size_t columns; /* with bounds, of all experts together; in attention, a sequence's queries
			 */
	size_t inputs,
		input_stride;	  /* GB_OP_INPUT's columns, and the floats from one to the next */
	size_t x_stride;	  /* from one expert to the next, in quantisation blocks */
	size_t bias_stride;	  /* the same, in bytes */
	struct gb_cells cells[2]; /* of GB_OP_KEYS and GB_OP_VALUES */
	size_t sequences;
	size_t dst_size, partial_size; /* at least what the kernel writes, in bytes */
};

/* False unless the launch is of a recognised kernel. */
bool gb_matmul_parse(struct gb_matmul *op, const struct gb_launch *launch,
		     const struct gb_signature *signature);

/* False for the few launches that gb_matmul_launch() could not repeat. */
bool gb_matmul_can_launch(const struct gb_matmul *op);

/* Launches the kernel with op->ptr as they are now, and with nothing else changed. */
CUresult gb_matmul_launch(const struct gb_matmul *op);

#endif
