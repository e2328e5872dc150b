#include "accel/attention.h"

#include "memory/extent.h"

/* With more queries than this, several blocks read each cell, and each over the link. */
#define FEW_QUERIES 8

enum {
	KEYS,
	VALUES,
	SIDES
};

/*
 * What is in VRAM has to be copied too, which pays for one read only if it is the smaller part.
 * That part is the start of each sequence.
 */
static bool is_far(const struct gb_binding *binding, const struct gb_cells *cells)
{
	const struct gb_region *region = cells ? gb_region_find(cells->addr) : NULL;
	size_t offset = region ? cells->addr - region->range.start : 0;
	const struct gb_tensor *tensor =
		region && region->layout ? gb_tensor_at(region->layout, offset) : NULL;

	if (!tensor || tensor->role != GB_ROLE_KV ||
	    gb_cells_size(cells) > tensor->offset + tensor->size - offset)
		return false;
	return gb_region_spilled(region, offset,
				 binding->attention->queries.columns > FEW_QUERIES ?
					 cells->used :
					 cells->used / 2 + 1);
}

bool gb_attention_is_far(const struct gb_binding *binding)
{
	gb_for_each_operand(operand, binding)
		if (is_far(binding, operand->cells))
			return true;
	return false;
}

static unsigned int side_of(const struct gb_binding *binding, const struct gb_operand *operand)
{
	return operand->cells == binding->attention->cells ? KEYS : VALUES;
}

const struct gb_arena *gb_attention_buffer(const struct gb_binding *binding,
					   const struct gb_operand *operand,
					   const struct gb_stage *stage)
{
	return &stage->buffers[side_of(binding, operand)].arena;
}

void gb_attention_plan(struct gb_binding *binding, const struct gb_stage *stage)
{
	gb_for_each_operand(operand, binding)
		if (is_far(binding, operand->cells) && side_of(binding, operand) < stage->count &&
		    gb_attention_buffer(binding, operand, stage)->size >=
			    GB_STAGE_ALIGNMENT + gb_cells_size(operand->cells))
			operand->path = GB_CELLS;
}

/* The kernel's strides stay, so the gaps between sequences do too. */
static CUresult copy_in(CUdeviceptr to, const struct gb_cells *cells, CUstream stream)
{
	return gb_stage_ranges(to,
			       (struct gb_ranges){ cells->addr, cells->used, cells->stride,
						   cells->sequences, gb_cells_size(cells), NULL },
			       stream);
}

CUresult gb_attention_in(struct gb_stage *stage, const struct gb_turn *turn,
			 struct gb_binding *binding)
{
	CUresult err = gb_stage_discard(stage, turn);
	bool copied[SIDES] = { false };

	gb_for_each_operand(operand, binding) {
		if (err || operand->path != GB_CELLS)
			continue;
		operand->copy = gb_copy_address(gb_attention_buffer(binding, operand, stage)->base,
						operand->cells->addr);
		if (!copied[side_of(binding, operand)])
			err = copy_in(operand->copy, operand->cells, turn->stream);
		copied[side_of(binding, operand)] = true;
	}
	return err;
}
