#include "accel/attention.h"

#include "core/transfer.h"

/* With more queries than this, several blocks read each cell, and each over the link. */
#define FEW_QUERIES 8

enum {
	KEYS,
	VALUES,
	SIDES
};

static struct gb_range span_of(const struct gb_matmul *op, int side)
{
	const struct gb_cells *cells = &op->cells[side];

	return (struct gb_range){ op->ptr[GB_OP_KEYS + side],
				  (op->sequences - 1) * cells->stride + cells->used };
}

/*
 * What is in VRAM has to be copied too, which pays for one read only if it is the smaller part.
 * That part is the start of each sequence.
 */
static bool is_far(const struct gb_matmul *op, int side)
{
	struct gb_range span = span_of(op, side);
	const struct gb_region *region = gb_region_find(span.start);
	size_t offset = region ? span.start - region->range.start : 0, used = op->cells[side].used;
	const struct gb_tensor *tensor =
		region && region->layout ? gb_tensor_at(region->layout, offset) : NULL;

	return tensor && tensor->role == GB_ROLE_KV &&
	       span.size <= tensor->offset + tensor->size - offset &&
	       gb_region_spilled(region, offset, op->columns > FEW_QUERIES ? used : used / 2 + 1);
}

bool gb_attention_is_far(const struct gb_matmul *op)
{
	return is_far(op, KEYS) || is_far(op, VALUES);
}

bool gb_attention_fits(const struct gb_stage *stage, const struct gb_matmul *op)
{
	for (int side = KEYS; side < SIDES; side++)
		if (stage->count < SIDES ||
		    stage->buffers[side].arena.size < GB_STAGE_ALIGNMENT + span_of(op, side).size)
			return false;
	return true;
}

/* With latent attention the values are a part of the keys. */
static bool shares_keys(const struct gb_matmul *op)
{
	return op->ptr[GB_OP_VALUES] == op->ptr[GB_OP_KEYS] &&
	       op->cells[VALUES].used == op->cells[KEYS].used &&
	       op->cells[VALUES].stride == op->cells[KEYS].stride;
}

/* The kernel's strides stay, so the gaps between sequences do too. */
static CUresult copy_in(const struct gb_stage *stage, CUstream stream, struct gb_matmul *op,
			int side)
{
	const struct gb_cells *cells = &op->cells[side];
	CUdeviceptr from = op->ptr[GB_OP_KEYS + side];
	CUdeviceptr to = stage->buffers[side].arena.base + from % GB_STAGE_ALIGNMENT;
	CUresult err = CUDA_SUCCESS;

	for (size_t i = 0; !err && i < op->sequences; i++)
		err = gb_transfer_fetch(to + i * cells->stride, from + i * cells->stride,
					cells->used, stream);
	op->ptr[GB_OP_KEYS + side] = to;
	return err;
}

CUresult gb_attention_in(struct gb_stage *stage, const struct gb_turn *turn, struct gb_matmul *op)
{
	bool shared = shares_keys(op);
	CUresult err = gb_stage_discard(stage, turn);

	if (!err && is_far(op, KEYS))
		err = copy_in(stage, turn->stream, op, KEYS);
	if (shared)
		op->ptr[GB_OP_VALUES] = op->ptr[GB_OP_KEYS];
	else if (!err && is_far(op, VALUES))
		err = copy_in(stage, turn->stream, op, VALUES);
	return err;
}
