#include "accel/engine_kernels.h"

/* The stand-ins take every parameter of the real kernels, and need only some. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define VECTOR_PARAMS(fusion_type)                                                      \
	const u8 *x, u64 *y, const u32 *ids, fusion_type fusion, u32 *dst, u32 ncols_x, \
		struct triple channels_y, u32 row_blocks, u32 col_y, u32 col_dst,       \
		struct triple ratio, u32 channel_x, u32 channel_y, u32 channel_dst,     \
		struct triple sample_ratio, u32 sample_x, u32 sample_y, u32 sample_dst

#define TILED_POINTERS \
	const u8 *x, const u8 *y, const u32 *ids_dst, const u32 *bounds, u32 *dst, u32 *partial

#define TILED_NUMBERS(divisor)                                                                     \
	divisor ncols_x, u32 rows, u32 columns, u32 row_blocks, u32 ncols_y, u32 col_dst,          \
		divisor ratio, divisor channels, u32 channel_x, u32 channel_y, u32 channel_dst,    \
		divisor sample_ratio, divisor samples, u32 sample_x, u32 sample_y, u32 sample_dst, \
		divisor most

GB_DEVICE struct scaled_fusion unscaled(struct fusion f)
{
	struct scaled_fusion scaled = { f.x_bias, f.gate, f.gate_bias, 0, 0, f.glu };

	return scaled;
}

/*
 * One token. Leaves in y[1] the address that it read, unless that is y[0]: a test finds copies
 * that way.
 */
GB_DEVICE void vector(const u8 *x, u64 *y, const u32 *ids, struct scaled_fusion fusion, u32 *dst,
		      u64 row_blocks, u64 channel_x, u32 rows)
{
	u64 channel = gb_block_y(), expert = ids ? ids[channel] : channel;

	if (gb_block())
		return;
	gb_for_each_item(row, rows)
		dst[channel * rows + row] = vector_row(
			x, fusion, expert, (expert * channel_x + row * row_blocks) * BLOCK_BYTES,
			row_blocks * BLOCK_BYTES, expert * rows + row);
	if (y && !channel && !gb_thread() && (u64)x + expert * channel_x * BLOCK_BYTES != y[0])
		y[1] = (u64)x + expert * channel_x * BLOCK_BYTES;
}

GB_KERNEL _Z13mul_mat_vec_qIfirst(VECTOR_PARAMS(struct fusion))
{
	vector(x, y, ids, unscaled(fusion), dst, row_blocks, channel_x, channel_dst);
}

GB_KERNEL _Z13mul_mat_vec_qIgrown(VECTOR_PARAMS(struct grown_fusion))
{
	vector(x, y, ids, unscaled(fusion.known), dst, row_blocks, channel_x, channel_dst);
}

GB_KERNEL _Z13mul_mat_vec_qIstrided(VECTOR_PARAMS(struct fusion), u32 ids_stride)
{
	u64 token = gb_block_z();

	vector(x, y, ids ? ids + token * ids_stride : ids, unscaled(fusion), dst + token * col_dst,
	       row_blocks, channel_x, channel_dst);
}

/* The host chooses the experts, so a router has only to be seen. */
GB_KERNEL _Z13mul_mat_vec_fIffLi2Erouter(VECTOR_PARAMS(struct fusion), u32 ids_stride)
{
}

GB_KERNEL _Z13mul_mat_vec_qIscaled(VECTOR_PARAMS(struct scaled_fusion), u32 ids_stride)
{
	vector(x, y, ids, fusion, dst, row_blocks, channel_x, channel_dst);
}

GB_KERNEL _Z17mul_mat_vec_q_moeIfirst(const u8 *x, u64 *y, const u32 *ids, u32 *dst, u32 ncols_x,
				      struct triple channels_y, u32 rows, u32 row_blocks, u32 col_y,
				      u32 col_dst, u32 channel_x, u32 channel_y, u32 channel_dst,
				      u32 tokens, u32 ids_stride)
{
	struct scaled_fusion none = { 0, 0, 0, 0, 0, 0 };

	for (u64 token = 0; token < tokens; token++)
		vector(x, y, ids + token * ids_stride, none, dst + token * col_dst, row_blocks,
		       channel_x, channel_dst);
}

GB_DEVICE void tiled(const u8 *x, const u32 *bounds, u32 *dst, u32 rows, u64 columns,
		     u64 row_blocks, u64 col_dst, u64 channel_x)
{
	u64 expert = gb_block();
	const u8 *matrix = x + expert * channel_x * BLOCK_BYTES;
	u64 first = bounds ? bounds[expert] : 0, end = bounds ? bounds[expert + 1] : columns;

	gb_for_each_item(row, first < end ? rows : 0) {
		u32 result = tiled_row(matrix, row, rows, row_blocks * BLOCK_BYTES);

		for (u64 column = first; column < end; column++)
			dst[column * col_dst + row] = result;
	}
}

GB_KERNEL _Z9mul_mat_qIfirst(TILED_POINTERS, TILED_NUMBERS(u32))
{
	tiled(x, bounds, dst, rows, columns, row_blocks, col_dst, channel_x);
}

GB_KERNEL _Z9mul_mat_qIdivisors(TILED_POINTERS, TILED_NUMBERS(struct triple))
{
	tiled(x, bounds, dst, rows, columns, row_blocks, col_dst, channel_x);
}

GB_KERNEL _Z9mul_mat_qIscaled(TILED_POINTERS, const u32 *y_scale, TILED_NUMBERS(struct triple))
{
	tiled(x, bounds, dst, rows, columns, row_blocks, col_dst, channel_x);
}

GB_KERNEL _Z22dequantize_block_iq1_mIrows(const u8 *x, u32 *y)
{
	if (!gb_thread())
		y[gb_block()] = digest(x + gb_block() * CONVERTED_BYTES, CONVERTED_BYTES);
}

/* A block for each sequence. Each cell gives one word, from the ends of its keys and values. */
GB_KERNEL _Z18flash_attn_ext_f16Iends(const u8 *q, const u8 *k, const u8 *v, const u8 *mask,
				      const u8 *sinks, const u32 *most, u32 *dst, u32 *meta,
				      u32 scale, u32 bias, u32 m0, u32 m1, u32 log2, u32 cap,
				      u32 width, struct triple queries, u32 heads, u32 sequences,
				      u32 q_row, u32 q_head, u32 q_sequence, u32 k_width, u32 cells,
				      u32 kv_heads, u32 kv_sequences, u32 k_cell, u32 k_head,
				      u64 k_sequence, u32 v_cell, u32 v_head, u64 v_sequence,
				      u32 mask_rows, u32 mask_heads, u32 mask_sequences,
				      u32 mask_row, u32 mask_head, u64 mask_sequence)
{
	u64 sequence = gb_block();

	gb_for_each_item(cell, cells)
		dst[sequence * cells + cell] =
			attend(k + sequence * k_sequence + (u64)cell * k_cell,
			       v + sequence * v_sequence + (u64)cell * v_cell, k_cell);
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
#define HOST_ENTRY(kernel, ...)           \
	void kernel##_host(void **params) \
	{                                 \
		kernel(__VA_ARGS__);      \
	}

#define ARG(type, index) (*(type *)params[index])
#define POINTER(index) ARG(void *, index)
#define WORD(index) ARG(u32, index)
#define TRIPLE(index) ARG(struct triple, index)

#define VECTOR_ARGS(fusion_type)                                                                 \
	POINTER(0), POINTER(1), POINTER(2), ARG(fusion_type, 3), POINTER(4), WORD(5), TRIPLE(6), \
		WORD(7), WORD(8), WORD(9), TRIPLE(10), WORD(11), WORD(12), WORD(13), TRIPLE(14), \
		WORD(15), WORD(16), WORD(17)

#define SIX_POINTERS POINTER(0), POINTER(1), POINTER(2), POINTER(3), POINTER(4), POINTER(5)

#define TILED_ARGS(at, DIVISOR)                                                          \
	DIVISOR(at), WORD((at) + 1), WORD((at) + 2), WORD((at) + 3), WORD((at) + 4),     \
		WORD((at) + 5), DIVISOR((at) + 6), DIVISOR((at) + 7), WORD((at) + 8),    \
		WORD((at) + 9), WORD((at) + 10), DIVISOR((at) + 11), DIVISOR((at) + 12), \
		WORD((at) + 13), WORD((at) + 14), WORD((at) + 15), DIVISOR((at) + 16)

HOST_ENTRY(_Z22dequantize_block_iq1_mIrows, POINTER(0), POINTER(1))
HOST_ENTRY(_Z18flash_attn_ext_f16Iends, SIX_POINTERS, POINTER(6), POINTER(7), WORD(8), WORD(9),
	   WORD(10), WORD(11), WORD(12), WORD(13), WORD(14), TRIPLE(15), WORD(16), WORD(17),
	   WORD(18), WORD(19), WORD(20), WORD(21), WORD(22), WORD(23), WORD(24), WORD(25), WORD(26),
	   ARG(u64, 27), WORD(28), WORD(29), ARG(u64, 30), WORD(31), WORD(32), WORD(33), WORD(34),
	   WORD(35), ARG(u64, 36))
HOST_ENTRY(bump, POINTER(0), WORD(1))
HOST_ENTRY(_Z13mul_mat_vec_qIfirst, VECTOR_ARGS(struct fusion))
HOST_ENTRY(_Z13mul_mat_vec_qIgrown, VECTOR_ARGS(struct grown_fusion))
HOST_ENTRY(_Z13mul_mat_vec_qIstrided, VECTOR_ARGS(struct fusion), WORD(18))
HOST_ENTRY(_Z13mul_mat_vec_fIffLi2Erouter, VECTOR_ARGS(struct fusion), WORD(18))
HOST_ENTRY(_Z13mul_mat_vec_qIscaled, VECTOR_ARGS(struct scaled_fusion), WORD(18))
HOST_ENTRY(_Z17mul_mat_vec_q_moeIfirst, POINTER(0), POINTER(1), POINTER(2), POINTER(3), WORD(4),
	   TRIPLE(5), WORD(6), WORD(7), WORD(8), WORD(9), WORD(10), WORD(11), WORD(12), WORD(13),
	   WORD(14))
HOST_ENTRY(_Z9mul_mat_qIfirst, SIX_POINTERS, TILED_ARGS(6, WORD))
HOST_ENTRY(_Z9mul_mat_qIdivisors, SIX_POINTERS, TILED_ARGS(6, TRIPLE))
HOST_ENTRY(_Z9mul_mat_qIscaled, SIX_POINTERS, POINTER(6), TILED_ARGS(7, TRIPLE))

#endif
