/* Kernels that fill memory with a pattern and check it. Each takes one struct gb_pattern. */
#ifndef GB_PATTERN_KERNELS_H
#define GB_PATTERN_KERNELS_H

#include "base/kernel.h"

#define GB_PATTERN_BLOCKS 256
#define GB_PATTERN_THREADS 256

struct gb_pattern {
	u64 *words;
	u64 count;
	u64 seed;
	u32 *wrong; /* gb_pattern_check sets it to 1 if any word differs */
};

#define gb_pattern_word(seed, index) (((seed) + (index) + 1) * 0x9e3779b97f4a7c15ULL)

GB_KERNEL gb_pattern_fill(struct gb_pattern p);
GB_KERNEL gb_pattern_check(struct gb_pattern p);

#endif
