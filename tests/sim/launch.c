/*
 * Kernel launches. Every *_kernels.c in the tree is linked in as host C, and a kernel is found by
 * its name among the simulator's own symbols. It is called once for each block of the grid, in
 * an order that depends on the seed, in one of two ways:
 *
 * - If its source defines `void NAME_host(void **params)`, through that. A kernel with more than
 *   one parameter must.
 * - Otherwise directly, with its one parameter: a struct of 17 to 512 bytes.
 */
#include <stdlib.h>
#include <string.h>

#include "base/kernel.h"
#include "sim/memory.h"
#include "sim/module.h"
#include "sim/stream.h"

#define MAX_THREADS 1024
#define MAX_GRID_YZ 65535
#define MAX_SHARED (48 * KiB)
/* x86-64 and arm64 pass any larger struct in memory, so the callee sees only what it declares. */
#define MAX_IN_REGISTERS 16

struct gb_host_block gb_host_block;

struct by_value {
	_Alignas(16) unsigned char bytes[512];
};

struct launch {
	struct sim_signature signature;
	unsigned int columns, rows, planes;
	_Alignas(16) unsigned char args[];
};

static void run_launch(void *data)
{
	struct launch *launch = data;
	const struct sim_signature *signature = &launch->signature;
	size_t plane = (size_t)launch->columns * launch->rows;
	size_t blocks = plane * launch->planes, first = sim_random(blocks);
	size_t step = sim_random(2) ? 1 : blocks - 1;
	void *params[SIM_MAX_PARAMS];
	struct by_value arg = { 0 };

	for (unsigned int i = 0; i < signature->count; i++)
		params[i] = launch->args + signature->params[i].offset;
	memcpy(arg.bytes, launch->args, min_size(signature->size, sizeof(arg)));

	for (size_t i = 0, block = first; i < blocks; i++, block = (block + step) % blocks) {
		gb_host_block = (struct gb_host_block){ block % launch->columns,
							block % plane / launch->columns,
							block / plane, launch->columns };
		if (signature->by_pointers)
			((void (*)(void **))signature->by_pointers)(params);
		else
			((void (*)(struct by_value))signature->by_value)(arg);
	}
	sim_lose_peer_writes();
}

static bool can_call(const struct sim_signature *signature)
{
	return signature->by_pointers ||
	       (signature->by_value && signature->count == 1 &&
		signature->size > MAX_IN_REGISTERS && signature->size <= sizeof(struct by_value));
}

static bool is_valid_shape(const CUlaunchConfig *c)
{
	size_t threads = (size_t)c->blockDimX * c->blockDimY * c->blockDimZ;

	return threads && threads <= MAX_THREADS && c->sharedMemBytes <= MAX_SHARED &&
	       c->gridDimX && c->gridDimX <= INT32_MAX && c->gridDimY &&
	       c->gridDimY <= MAX_GRID_YZ && c->gridDimZ && c->gridDimZ <= MAX_GRID_YZ;
}

/* The arguments are copied at the call, from @params or from the buffer in @extra. */
static bool copy_args(struct launch *launch, void **params, void **extra)
{
	const struct sim_signature *signature = &launch->signature;
	const void *buffer = NULL;
	size_t size = 0;

	if (params) {
		for (unsigned int i = 0; i < signature->count; i++)
			memcpy(launch->args + signature->params[i].offset, params[i],
			       signature->params[i].size);
		return !extra;
	}
	for (; extra && *extra; extra += 2) {
		if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
			buffer = extra[1];
		else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
			size = *(size_t *)extra[1];
	}
	if (!buffer || size < signature->size)
		return !signature->count;
	memcpy(launch->args, buffer, signature->size);
	return true;
}

static CUresult submit_launch(const CUlaunchConfig *config, CUfunction f, void **params,
			      void **extra)
{
	const struct sim_kernel *kernel = sim_kernel_find(f);
	CUstream stream = config->hStream;
	CUresult err = sim_stream_use(&stream);
	struct launch *launch;
	size_t size;

	if (err)
		return err;
	if (!kernel || (kernel->ctx && kernel->ctx != stream->ctx))
		return CUDA_ERROR_INVALID_HANDLE;
	if (!is_valid_shape(config) || (config->numAttrs && !config->attrs))
		return CUDA_ERROR_INVALID_VALUE;
	if (!can_call(&kernel->signature))
		sim_die("there is no host build of %s that tests/sim/launch.c can call",
			kernel->name);

	sim_kernel_load(f, stream->ctx);
	size = sizeof(*launch) + kernel->signature.size;
	launch = sim_zalloc(size);
	launch->signature = kernel->signature;
	launch->columns = config->gridDimX;
	launch->rows = config->gridDimY;
	launch->planes = config->gridDimZ;
	if (!copy_args(launch, params, extra)) {
		free(launch);
		return CUDA_ERROR_INVALID_VALUE;
	}
	sim_submit(stream, run_launch, launch, size);
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, GB_LAUNCH_DIMS, CUstream stream, void **params, void **extra)
{
	SIM_ENTER(SIM_CONTEXT);
	CUlaunchConfig config = { gx, gy, gz, bx, by, bz, shared, stream, NULL, 0 };

	return submit_launch(&config, f, params, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction f, GB_LAUNCH_DIMS, CUstream stream, void **params)
{
	SIM_ENTER(SIM_CONTEXT);
	CUlaunchConfig config = { gx, gy, gz, bx, by, bz, shared, stream, NULL, 0 };

	return submit_launch(&config, f, params, NULL);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **params, void **extra)
{
	SIM_ENTER(SIM_CONTEXT);

	return config ? submit_launch(config, f, params, extra) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchHostFunc(CUstream stream, void (*fn)(void *data), void *data)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_host_call call = { fn, data };
	CUresult err = fn ? sim_stream_use(&stream) : CUDA_ERROR_INVALID_VALUE;

	if (!err)
		sim_submit(stream, sim_run_host_call, sim_duplicate(&call, sizeof(call)),
			   sizeof(call));
	return err;
}
