/*
 * Stand-ins for ggml's matrix kernels: their indexing, with a digest in place of the arithmetic, so
 * that any wrong byte shows. Each takes its parameters in several orders and layouts.
 */
#ifndef ENGINE_KERNELS_H
#define ENGINE_KERNELS_H

#include "base/kernel.h"

#define SCRIBBLE_KERNEL "scribble"
#define BUMP_KERNEL "bump"

/* As MXFP4, whose rows are aligned to nothing. */
#define BLOCK_BYTES 17ULL
#define OVERREAD 512
/* What each block of the converting kernel reads. */
#define CONVERTED_BYTES 4096ULL

/* What a kernel does that the graph does not tell. */
enum quirk {
	QUIRK_NONE,
	QUIRK_SCANS,   /* looks for each expert's number among the ids, and so misses high slots */
	QUIRK_PEEKS,   /* also reads the middle of the first expert, whether that is used or not */
	QUIRK_LITTERS, /* leaves a word in its pool that is of no use, and differs on a copy */
	QUIRK_ADDRESS, /* its results depend on where the weights are */
};

struct fusion {
	const u32 *x_bias;
	const u8 *gate;
	const u32 *gate_bias;
	const u32 *x_scale, *gate_scale;
};

/* A dense product that is one more row of the grid. */
struct shared {
	const u8 *x, *gate;
	u32 *dst;
	u32 rows, row_bytes;
};

struct triple {
	u32 x, y, z;
};

struct sizes {
	u32 rows, row_bytes, experts;
	u32 per_token, ids_stride; /* for the tiled kernel, its columns and 0 */
	u32 quirk;
};

/* All that a product is given. The tiled kernel takes bounds for @ids: see tiled(). */
struct product_args {
	struct sizes sizes;
	const u8 *x;
	const u32 *ids;
	u32 *dst;
	struct fusion fusion;
	struct shared shared;
	u64 hidden_trace; /* the complement of an address, so that the shim does not see it */
};

/* Some of those in another order, between words that mean nothing. */
struct padded {
	u32 unused[3];
	const u32 *gate_scale;
	const u8 *gate;
	u64 more;
	u32 *dst;
	const u32 *x_scale, *gate_bias, *x_bias;
	u32 last;
};

struct attention_args {
	const float *queries;
	const u8 *keys, *values, *mask;
	const u32 *list; /* of the cells to read; if NULL, the first ones */
	u32 *dst;
	u64 sequence_bytes;
	u32 cells, cell_bytes;
};

/* Adds 1 to @size bytes at @base + @offset, which can hide the address from the shim. */
struct scribble {
	u64 base, offset, size;
};

/* Both ends, and samples in between. */
GB_DEVICE u32 digest(const u8 *bytes, u64 size)
{
	u32 sum = 1;

	for (u64 i = 0; i < size; i += i < 8 || i + 70 > size ? 1 : 61)
		sum = sum * 31 + bytes[i];
	return sum;
}

/* @at and @bias_at are where the row starts in the matrices and in the biases. */
GB_DEVICE u32 vector_row(const u8 *x, struct fusion fusion, u64 expert, u64 at, u64 size,
			 u64 bias_at)
{
	return digest(x + at, size) + (fusion.gate ? 3 * digest(fusion.gate + at, size) : 0) +
	       (fusion.x_bias ? 5 * fusion.x_bias[bias_at] : 0) +
	       (fusion.gate_bias ? 7 * fusion.gate_bias[bias_at] : 0) +
	       (fusion.x_scale ? 11 * fusion.x_scale[expert] : 0) +
	       (fusion.gate_scale ? 13 * fusion.gate_scale[expert] : 0);
}

/* Like the real kernel, this one depends on the bytes that follow the matrix. */
GB_DEVICE u32 tiled_row(const u8 *matrix, u64 row, u64 rows, u64 size)
{
	return digest(matrix + row * size, size) + 3 * digest(matrix + rows * size, OVERREAD);
}

/* What a quirk adds to each result. @x is where the weights are read, and @addr their address. */
GB_DEVICE u32 quirk_of(struct sizes sizes, const u8 *x, u64 addr)
{
	if (sizes.quirk == QUIRK_PEEKS)
		return digest(x + (u64)sizes.rows / 2 * sizes.row_bytes, sizes.row_bytes);
	return sizes.quirk == QUIRK_ADDRESS ? (u32)(addr >> 8) : 0;
}

GB_DEVICE u32 attend(const u8 *key, const u8 *value, u32 size)
{
	const u32 *k = (const u32 *)key, *v = (const u32 *)value;
	u64 last = size / sizeof(u32) - 1;

	return k[0] + 3 * k[last] + 5 * v[0] + 7 * v[last];
}

#endif
