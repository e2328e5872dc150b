#include "accel/engine_kernels.h"

/* The real kernels take many parameters that the stand-ins have no use for. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Leaves in trace[1] the address that it read, unless that is trace[0]: a test finds copies so. */
GB_DEVICE void leave_trace(u64 hidden, const u8 *matrix)
{
	u64 *trace = (u64 *)~hidden;

	if (hidden && !gb_thread() && (u64)matrix != trace[0])
		trace[1] = (u64)matrix;
}

/* Block y has an id of token z. One more row of blocks has the shared expert. */
GB_DEVICE void vector(struct product_args p)
{
	struct sizes s = p.sizes;
	u64 channel = gb_block_y(), token = gb_block_z(), expert, at;
	struct fusion gated = { 0, p.shared.gate, 0, 0, 0 };

	if (channel == s.per_token) {
		gb_for_each_item(row, p.shared.rows)
			p.shared.dst[row] =
				vector_row(p.shared.x, gated, 0, (u64)row * p.shared.row_bytes,
					   p.shared.row_bytes, 0);
		return;
	}
	expert = p.ids ? p.ids[token * s.ids_stride + channel] : 0;
	if (s.quirk == QUIRK_SCANS && expert >= s.experts)
		return;
	at = expert * s.rows;
	gb_for_each_item(row, s.rows)
		p.dst[(token * s.per_token + channel) * s.rows + row] =
			vector_row(p.x, p.fusion, expert, (at + row) * s.row_bytes, s.row_bytes,
				   at + row) +
			quirk_of(s, p.x, (u64)p.x);
	if (!channel && !token)
		leave_trace(p.hidden_trace, p.x + at * s.row_bytes);
}

/* Like the real one it is not given the ids, but where each expert's columns start and end. */
GB_DEVICE void tiled(struct product_args p)
{
	struct sizes s = p.sizes;
	u64 expert = gb_block(), at = expert * s.rows * s.row_bytes;
	u64 first = p.ids ? p.ids[expert] : 0, end = p.ids ? p.ids[expert + 1] : s.per_token;

	if (s.quirk == QUIRK_LITTERS && p.ids && !expert && !gb_thread())
		((u32 *)p.ids)[s.experts + 1] = (u32)(u64)p.x;
	gb_for_each_item(row, first < end ? s.rows : 0) {
		u32 result =
			tiled_row(p.x + at, row, s.rows, s.row_bytes) + quirk_of(s, p.x, (u64)p.x);

		if (p.fusion.gate)
			result += 5 * tiled_row(p.fusion.gate + at, row, s.rows, s.row_bytes);
		for (u64 column = first; column < end; column++)
			p.dst[column * s.rows + row] = result;
	}
}

#define LISTED_PARAMS                                                                      \
	const u8 *x, u64 trace, const u32 *ids, struct fusion fusion, u32 *dst, u32 ncols, \
		struct triple ratio, struct sizes sizes, struct shared shared

#define REORDERED_PARAMS                                                                 \
	u32 first, struct shared shared, struct sizes sizes, const u32 *ids, u32 unused, \
		struct padded padded, struct triple ratio, u64 trace, const u8 *x

#define LAYOUTS(kind)                                                                         \
	GB_KERNEL mul_mat_##kind##_listed(LISTED_PARAMS)                                      \
	{                                                                                     \
		struct product_args p = { sizes, x, ids, dst, fusion, shared, trace };        \
                                                                                              \
		kind(p);                                                                      \
	}                                                                                     \
	GB_KERNEL mul_mat_##kind##_reordered(REORDERED_PARAMS)                                \
	{                                                                                     \
		struct fusion fusion = { padded.x_bias, padded.gate, padded.gate_bias,        \
					 padded.x_scale, padded.gate_scale };                 \
		struct product_args p = { sizes, x, ids, padded.dst, fusion, shared, trace }; \
                                                                                              \
		kind(p);                                                                      \
	}                                                                                     \
	GB_KERNEL mul_mat_##kind##_packed(struct product_args p)                              \
	{                                                                                     \
		kind(p);                                                                      \
	}

LAYOUTS(vector)
LAYOUTS(tiled)

/* The host chooses the experts, so a router has only to be seen. */
GB_KERNEL mul_mat_router(const float *router, const float *input)
{
}

GB_KERNEL dequantize(const u8 *x, u32 *y)
{
	if (!gb_thread())
		y[gb_block()] = digest(x + gb_block() * CONVERTED_BYTES, CONVERTED_BYTES);
}

/* A block for each sequence. Each cell gives one word, from the ends of its keys and values. */
GB_KERNEL flash_attn(struct attention_args p)
{
	u64 sequence = gb_block();

	gb_for_each_item(i, p.cells) {
		u64 at = sequence * p.sequence_bytes + (u64)(p.list ? p.list[i] : i) * p.cell_bytes;

		p.dst[sequence * p.cells + i] = attend(p.keys + at, p.values + at, p.cell_bytes);
	}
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

#define HOST_ENTRIES(kind)                                                            \
	HOST_ENTRY(mul_mat_##kind##_listed, POINTER(0), ARG(u64, 1), POINTER(2),      \
		   ARG(struct fusion, 3), POINTER(4), WORD(5), ARG(struct triple, 6), \
		   ARG(struct sizes, 7), ARG(struct shared, 8))                       \
	HOST_ENTRY(mul_mat_##kind##_reordered, WORD(0), ARG(struct shared, 1),        \
		   ARG(struct sizes, 2), POINTER(3), WORD(4), ARG(struct padded, 5),  \
		   ARG(struct triple, 6), ARG(u64, 7), POINTER(8))

HOST_ENTRIES(vector)
HOST_ENTRIES(tiled)
HOST_ENTRY(mul_mat_router, POINTER(0), POINTER(1))
HOST_ENTRY(dequantize, POINTER(0), POINTER(1))
HOST_ENTRY(bump, POINTER(0), WORD(1))

#endif
