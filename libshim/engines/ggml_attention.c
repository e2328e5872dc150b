#include "engines/ggml_attention.h"

#include <string.h>

/* The most queries, of all heads, that one block handles. */
#define BLOCK_QUERIES 64

/* Parameters, by their place. */
enum {
	CELL_LIST = 5, /* a bound for each sequence; in sparse attention, the cells to read */
	HEAD_SIZE = 14,
	QUERIES, /* as a divisor: the number is the last of three */
	HEADS,
	SEQUENCES,
	CELLS = 22,
	KV_HEADS,
	KV_SEQUENCES,
	KEY_STRIDES, /* in bytes: from one cell, head and sequence to the next */
	VALUE_STRIDES = KEY_STRIDES + 3,
};

static size_t word(const struct gb_matmul *op, int param, size_t index)
{
	uint32_t value;

	memcpy(&value, (const char *)op->launch->params[param] + index * sizeof(value),
	       sizeof(value));
	return value;
}

/* False unless each cell holds all its heads, and each sequence all its cells. */
static bool read_cells(const struct gb_matmul *op, int strides, struct gb_cells *cells)
{
	size_t cell = word(op, strides, 0), head = word(op, strides + 1, 0);
	uint64_t sequence;

	memcpy(&sequence, op->launch->params[strides + 2], sizeof(sequence));
	cells->used = word(op, CELLS, 0) * cell;
	cells->stride = op->sequences > 1 ? sequence : 0;
	return cells->used && head * word(op, KV_HEADS, 0) <= cell && sequence < 1ULL << 40 &&
	       (op->sequences == 1 || cells->used <= sequence);
}

/* A block that has a share of the cells leaves a maximum, a sum and a result for each query. */
static void bound_outputs(struct gb_matmul *op)
{
	const CUlaunchConfig *grid = &op->launch->config;
	size_t rows = op->columns * word(op, HEADS, 0) * op->sequences * grid->gridDimY;
	size_t width = word(op, HEAD_SIZE, 0);

	op->dst_size = sizeof(float) * rows * width;
	if (op->ptr[GB_OP_PARTIAL])
		op->partial_size =
			sizeof(float) * (2 * rows + (width + 4) * BLOCK_QUERIES * grid->gridDimX);
}

void gb_ggml_describe_attention(struct gb_matmul *op)
{
	/* With a list, CELLS is its length, and any cell may be read. */
	if (word(op, CELL_LIST, 0) || word(op, CELL_LIST, 1))
		return;
	op->sequences = word(op, SEQUENCES, 0);
	op->columns = word(op, QUERIES, 2);
	if (!op->sequences || op->sequences > UINT16_MAX ||
	    op->sequences != word(op, KV_SEQUENCES, 0) ||
	    !read_cells(op, KEY_STRIDES, &op->cells[0]) ||
	    !read_cells(op, VALUE_STRIDES, &op->cells[1]))
		return;
	op->kind = GB_MATMUL_ATTENTION;
	bound_outputs(op);
}
