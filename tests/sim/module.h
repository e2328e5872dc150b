/* Kernels, as their PTX declares them. */
#ifndef SIM_MODULE_H
#define SIM_MODULE_H

#include "sim/sim.h"

#define SIM_MAX_PARAMS 64

struct sim_signature {
	unsigned int count;
	unsigned int size; /* of all parameters, with their padding */
	struct {
		uint16_t offset, size;
	} params[SIM_MAX_PARAMS];
	/* The host's build of the kernel, in the two forms of launch.c. Either may be NULL. */
	void *by_value, *by_pointers;
};

struct sim_kernel {
	char *name;
	CUcontext ctx; /* NULL for a CUkernel, which any context can launch */
	CUcontext loaded_in[2 * SIM_MAX_GPUS]; /* for a CUkernel */
	struct sim_signature signature;
};

/* The kernel behind a CUfunction or a CUkernel, or NULL. */
const struct sim_kernel *sim_kernel_find(const void *handle);

/* Before a launch in @ctx. The first of a CUkernel there may wait for all its work. */
void sim_kernel_load(const void *handle, CUcontext ctx);

#endif
