/*
 * A stand-in for PyTorch, for a card of 128 MiB. A case's first argument chooses the allocator:
 * "native", "block" (all is cut from one segment), "expandable", "cudaMallocAsync", or "silent",
 * which is the first without its reports.
 */
#ifndef FRAMEWORK_H
#define FRAMEWORK_H

#include "common/gpu.h"
#include "libs/blas.h"

#define UNIT (4 * MiB)

/* It holds the pattern of @seed. */
struct tensor {
	CUdeviceptr addr;
	size_t size;
	u64 seed;
};

enum kernel {
	POINTWISE,
	OPTIMISER,
	ELEMENTWISE,
	/* The rest are not PyTorch's. */
	THROUGH_A_TABLE,
	NAMED_AS_ATENS,
	NAMED_AS_INDUCTORS,
	BUILD_A_TABLE,
	KERNELS
};

extern struct gpu gpu;
/* What each launch has in bytes that its kernel does not read. */
extern u64 litter;

void framework_start(void);
/* Fails the case if any kernel has read wrong numbers. */
void framework_check(void);
/* The same, and then frees all. */
void framework_stop(void);

/* Freed ones are cached, and given out again for the same size. */
struct tensor tensor_empty(size_t size);
struct tensor tensor_new(size_t size);
void tensor_free(struct tensor tensor);
size_t tensor_in_ram(struct tensor tensor);

/* Checks @input and gives @output a new pattern. Either may be NULL. */
void run_on(CUstream stream, enum kernel kernel, const struct tensor *input, struct tensor *output);
void run(enum kernel kernel, const struct tensor *input, struct tensor *output);

/* As torch.cuda.graph does. */
void begin_capture(CUstream stream);

/* Multiplies by a @weight of one unit, and checks what was read. True if that was a copy. */
bool multiply_on(CUstream stream, const struct tensor *weight);
bool multiply(const struct tensor *weight);

/* Makes @count weights. */
void load(struct tensor *weights, size_t count);
/* Multiplies by each. Returns how many were copied. */
size_t forward(const struct tensor *weights, size_t count);

#endif
