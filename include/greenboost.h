/*
 * Puts GPU memory in RAM, or keeps it in VRAM, on purpose. Link with `pkg-config --libs
 * greenboost`.
 *
 * It works with or without `greenboost run`, under the same options and budgets. Any thread may
 * call it. A call that fails returns a negative errno, prints nothing of it and changes nothing.
 * Any of them can give:
 *
 * EINVAL   a bad argument, variable or config file
 * ENOTSUP  GreenBoost is turned off for this program
 * ELIBACC  libgreenboost_cuda.so, which does the work, is missing or too old
 *
 * Structs grow only at the end, and enums only by new values.
 */
#ifndef GREENBOOST_H
#define GREENBOOST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum greenboost_tier {
	GREENBOOST_VRAM = 1,
	GREENBOOST_RAM = 2,
};

/* For greenboost_alloc(). The buffer gets no @cpu and no @fd, and may be the driver's own RAM. */
#define GREENBOOST_GPU_ONLY (1U << 0)

/* It belongs to the library, and is constant until it is freed. */
struct greenboost_buffer {
	void *gpu; /* for kernels and CUDA's calls, as from cudaMalloc */
	void *cpu; /* the same bytes, for the CPU; NULL in VRAM */
	size_t size;
	int fd; /* the dma-buf, if the RAM is the module's, or else -1; dup() it to keep it */
};

/*
 * Allocates @size bytes for the GPU that CUDA numbers @device, in its primary context. They stay
 * in @tier, and never move. Starts CUDA if the program has not, and leaves the thread's current
 * context as it is.
 *
 * ENOMEM   the tier, or its budget, has no room
 * ENODEV   there is no NVIDIA driver, or no such GPU
 * ENOTSUP  the driver or the GPU cannot do this
 * EIO      the driver failed in another way
 */
int greenboost_alloc(const struct greenboost_buffer **buffer, int device, enum greenboost_tier tier,
		     size_t size, unsigned int flags);

/*
 * Waits for the work in the primary context, as cudaFree does, and then unmaps both pointers and
 * closes the fd. Does nothing with NULL.
 *
 * EIO      the driver could not wait; the buffer is still there
 */
int greenboost_free(const struct greenboost_buffer *buffer);

enum greenboost_role {
	GREENBOOST_ROLE_AUTO = 0, /* the shim decides */
	GREENBOOST_ROLE_HOT = 1,  /* first claim on VRAM */
	GREENBOOST_ROLE_COLD = 2, /* in VRAM only while nothing else wants it */
	GREENBOOST_ROLE_RAM = 3,  /* always in RAM */
};

/*
 * Gives @role to what this thread allocates from CUDA from now on. Returns the role that it had.
 * Any role but GREENBOOST_ROLE_AUTO starts CUDA, and can give:
 *
 * ENODEV   there is no NVIDIA driver, or no GPU
 * ENOTSUP  the shim is not preloaded, and so does not see those allocations
 */
int greenboost_set_role(enum greenboost_role role);

/* This process's figures, for all its GPUs. Without the shim, only buffers are counted. */
struct greenboost_stats {
	uint64_t vram_bytes, ram_bytes, peer_bytes, disk_bytes;
	uint64_t peak_vram_bytes, peak_ram_bytes, peak_peer_bytes, peak_disk_bytes;
	uint64_t ram_left_bytes; /* of the budget that all GreenBoost processes share */
	uint64_t moved_bytes;
	uint64_t refused_allocations;
	uint64_t preloaded; /* 1 under the shim, and otherwise 0 */
};

/* @size is sizeof(*stats). Fields that the library does not know become 0. Needs no GPU. */
int greenboost_get_stats(struct greenboost_stats *stats, size_t size);

/* One line on why this thread's latest failed call failed; empty if none has. */
const char *greenboost_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
