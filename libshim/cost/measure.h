/* The measurements behind speeds.h. Each gives bytes a second, or 0 if it could not be made. */
#ifndef GB_MEASURE_H
#define GB_MEASURE_H

#include "cuda/driver.h"

/* Needs a context on @dev. */
size_t gb_measure_link(CUdevice dev);

/* The same link as a kernel reads it, which is how the expert cache fetches. */
size_t gb_measure_fetch(CUdevice dev);

/* Needs no GPU. Starts a thread for each processor, and waits for them all. */
size_t gb_measure_ram(void);

/* The disk that holds the file at @path; 0 for a file in RAM too. Needs no GPU. */
size_t gb_measure_disk(const char *path);

#endif
