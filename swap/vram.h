/* VRAM that is read and written from the host. A function that fails has logged why. */
#ifndef GB_SWAP_VRAM_H
#define GB_SWAP_VRAM_H

#include "cuda/driver.h"
#include "base/options.h"

/* Loads the driver, and makes all that the transfers will need. Before any other thread exists. */
bool gb_vram_start(CUdevice gpu, const struct gb_options *opts);

/* What is free beyond the headroom. */
size_t gb_vram_room(void);

/* Zeroed memory; 0, with nothing logged, if there is not that much room. */
CUdeviceptr gb_vram_reserve(size_t size);

/* Zeroes it first: the driver does not promise that the next owner cannot read it. */
void gb_vram_release(CUdeviceptr addr, size_t size);

/* From any thread. They return when the work is done. */
bool gb_vram_read(void *buffer, CUdeviceptr addr, size_t size);
bool gb_vram_write(CUdeviceptr addr, const void *buffer, size_t size);
bool gb_vram_zero(CUdeviceptr addr, size_t size);

#endif
