/*
 * Stand-ins for ggml's matrix kernels: their names, parameters and indexing, with a digest in
 * place of the arithmetic, so that any wrong byte shows.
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

struct fusion {
	const u32 *x_bias;
	const u8 *gate;
	const u32 *gate_bias;
	u32 glu;
};

struct scaled_fusion {
	const u32 *x_bias;
	const u8 *gate;
	const u32 *gate_bias;
	const u32 *x_scale, *gate_scale;
	u32 glu;
};

/* Of no real build. */
struct grown_fusion {
	struct fusion known;
	u64 more;
};

struct triple {
	u32 x, y, z;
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
GB_DEVICE u32 vector_row(const u8 *x, struct scaled_fusion fusion, u64 expert, u64 at, u64 size,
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

GB_DEVICE u32 attend(const u8 *key, const u8 *value, u32 size)
{
	const u32 *k = (const u32 *)key, *v = (const u32 *)value;
	u64 last = size / sizeof(u32) - 1;

	return k[0] + 3 * k[last] + 5 * v[0] + 7 * v[last];
}

#endif
