#include "accel/engine_kernels.h"

/* The stand-ins take every parameter of the real kernels, and need only some. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define VECTOR_PARAMS(fusion_type)                                                      \
	const u8 *x, u64 *y, const u32 *ids, fusion_type fusion, u32 *dst, u32 ncols_x, \
		struct triple channels_y, u32 row_blocks, u32 col_y, u32 rows,          \
		struct triple ratio, u32 channel_x, u32 channel_y, u32 channel_dst,     \
		struct triple sample_ratio, u32 sample_x, u32 sample_y, u32 sample_dst

/* Leaves in y[1] the address that it read, unless that is y[0]: a test finds copies that way. */
GB_DEVICE void vector(const u8 *x, u64 *y, const u32 *ids, struct fusion fusion, u32 *dst,
		      u64 row_blocks, u32 rows, u64 channel_x, u64 channel_dst)
{
	u64 channel = gb_block_y(), expert = ids ? ids[channel] : channel;

	gb_for_each_item(row, rows)
		dst[channel * channel_dst + row] =
			vector_row(x, fusion, (expert * channel_x + row * row_blocks) * BLOCK_BYTES,
				   row_blocks * BLOCK_BYTES, expert * channel_dst + row);
	if (y && !channel && !gb_thread() && (u64)x + expert * channel_x * BLOCK_BYTES != y[0])
		y[1] = (u64)x + expert * channel_x * BLOCK_BYTES;
}

GB_KERNEL _Z13mul_mat_vec_qIstand_in(VECTOR_PARAMS(struct fusion))
{
	vector(x, y, ids, fusion, dst, row_blocks, rows, channel_x, channel_dst);
}

GB_KERNEL _Z13mul_mat_vec_qIgrown(VECTOR_PARAMS(struct grown_fusion))
{
	vector(x, y, ids, fusion.known, dst, row_blocks, rows, channel_x, channel_dst);
}

GB_KERNEL _Z9mul_mat_qIstand_in(const u8 *x, const u8 *y, const u32 *ids_dst, const u32 *bounds,
				u32 *dst, u32 *partial, u32 ncols_x, u32 rows, u32 columns,
				u32 row_blocks, u32 ncols_y, u32 col_dst, u32 ratio, u32 channels,
				u32 channel_x, u32 channel_y, u32 channel_dst, u32 sample_ratio,
				u32 samples, u32 sample_x, u32 sample_y, u32 sample_dst, u32 most)
{
	u64 expert = gb_block();
	const u8 *matrix = x + expert * channel_x * BLOCK_BYTES;
	u64 end = bounds ? bounds[expert + 1] : columns;

	for (u64 column = bounds ? bounds[expert] : 0; column < end; column++)
		gb_for_each_item(row, rows)
			dst[column * col_dst + row] =
				tiled_row(matrix, row, rows, row_blocks * BLOCK_BYTES);
}

GB_KERNEL bump(u8 *bytes, u32 size)
{
	gb_for_each_item(i, size)
		bytes[i]++;
}

GB_KERNEL scribble(struct scribble p)
{
	gb_for_each_item(i, p.size)
		((u8 *)(p.base + p.offset))[i]++;
}

#ifndef __CUDA__

/* How the simulator calls the kernels that have several parameters. */
#define ARG(type, index) (*(type *)params[index])
#define POINTER(index) ARG(void *, index)
#define WORD(index) ARG(u32, index)
#define TRIPLE(index) ARG(struct triple, index)

#define VECTOR_ARGS(fusion_type)                                                                 \
	POINTER(0), POINTER(1), POINTER(2), ARG(fusion_type, 3), POINTER(4), WORD(5), TRIPLE(6), \
		WORD(7), WORD(8), WORD(9), TRIPLE(10), WORD(11), WORD(12), WORD(13), TRIPLE(14), \
		WORD(15), WORD(16), WORD(17)

void bump_host(void **params)
{
	bump(POINTER(0), WORD(1));
}

void _Z13mul_mat_vec_qIstand_in_host(void **params)
{
	_Z13mul_mat_vec_qIstand_in(VECTOR_ARGS(struct fusion));
}

void _Z13mul_mat_vec_qIgrown_host(void **params)
{
	_Z13mul_mat_vec_qIgrown(VECTOR_ARGS(struct grown_fusion));
}

void _Z9mul_mat_qIstand_in_host(void **params)
{
	_Z9mul_mat_qIstand_in(POINTER(0), POINTER(1), POINTER(2), POINTER(3), POINTER(4),
			      POINTER(5), WORD(6), WORD(7), WORD(8), WORD(9), WORD(10), WORD(11),
			      WORD(12), WORD(13), WORD(14), WORD(15), WORD(16), WORD(17), WORD(18),
			      WORD(19), WORD(20), WORD(21), WORD(22));
}

#endif
