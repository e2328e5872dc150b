/* What most scenarios do with a GPU. Unless one returns a CUresult, it fails the case on error. */
#ifndef GB_GPU_H
#define GB_GPU_H

#include "common/check.h"
#include "sim/control.h"
#include "tiers/pattern_kernels.h"

#define GRANULE (2 * MiB)

/* One thread's view of one GPU. */
struct gpu {
	CUdevice dev;
	CUcontext ctx;
	CUstream stream; /* non-blocking */
	CUfunction fill, check;
	CUdeviceptr verdict;
};

extern const char *const gpu_pattern_ptx;

/* Initialises CUDA, and makes the device's primary context current. */
struct gpu gpu_open(int ordinal);
/* The same in the context that is current. */
struct gpu gpu_attach(void);
/* Frees what those made, and leaves the context. */
void gpu_close(const struct gpu *gpu);

CUstream gpu_stream(void);
CUdeviceptr gpu_alloc(size_t size);
size_t gpu_free_bytes(void);
/* Makes the device's default pool keep all that is freed, as PyTorch does. */
CUmemoryPool gpu_keeping_pool(CUdevice dev);

/* Queues a kernel that writes the pattern of @seed over whole words. */
CUresult gpu_try_fill(const struct gpu *gpu, CUstream stream, CUdeviceptr addr, size_t size,
		      u64 seed);
/* On gpu->stream. Does not wait. */
void gpu_fill(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed);
/* Queues a kernel that compares, and notes any difference for gpu_verdict(). */
void gpu_compare(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed);
/* Waits for gpu->stream. Whether every comparison since the last verdict matched. */
bool gpu_verdict(const struct gpu *gpu);
/* Both. */
bool gpu_holds(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed);

/* Ends the capture on @stream. */
CUgraphExec gpu_instantiate(CUstream stream);

/* Properties for cuMemCreate. */
CUmemAllocationProp gpu_memory_at(int location_type, int id);
/* Gives @dev read and write access to mapped memory. */
CUresult gpu_try_access(CUdevice dev, CUdeviceptr addr, size_t size);
/* Creates, maps and releases, as llama.cpp's pool does, so that cuMemUnmap frees the memory. */
CUresult gpu_try_map(CUdevice dev, CUdeviceptr addr, size_t size, CUmemAllocationProp prop);

/* A function of the driver itself, even where a preloaded library hooks it. */
void *gpu_unhooked(const char *symbol);
/* Whether the driver itself made this allocation, with cuMemAlloc or from a pool. */
bool gpu_is_native(CUdeviceptr addr);
/* How many of the bytes are in RAM, by the driver's own answers. */
size_t gpu_bytes_in_ram(CUdeviceptr addr, size_t size);
size_t gpu_bytes_on(int ordinal, CUdeviceptr addr, size_t size);
/* The GPU's ordinal as a digit, or 'r' for RAM. */
char gpu_holder_of(CUdeviceptr addr);

static inline bool on_simulator(void)
{
	return sim_live_objects != NULL;
}

#endif
