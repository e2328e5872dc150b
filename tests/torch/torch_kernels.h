/* The one parameter of each of the stand-in's kernels. */
#ifndef TORCH_KERNELS_H
#define TORCH_KERNELS_H

#include "base/kernel.h"

#define TORCH_BLOCKS 64
#define TORCH_THREADS 256

/*
 * It compares @input with the pattern of @expected, and then fills @output with that of @seed.
 * Either may be NULL.
 */
struct torch_args {
	const u64 *input;
	u64 *output;
	u64 input_words, output_words;
	u64 expected, seed;
	u32 *wrong;
	u64 unused;
};

#endif
