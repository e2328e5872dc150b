/* What the API's calls begin with. Unlike a hook, such a call may be the first use of CUDA. */
#ifndef GB_API_START_H
#define GB_API_START_H

#include "api/table.h"
#include "cuda/driver.h"

/* Returns -@code. */
int gb_api_fail(struct gb_api_error *error, int code, const char *fmt, ...) GB_PRINTF(3, 4);

/* Whether the program's calls reach this library's hooks. Takes the loader's lock. */
bool gb_shim_preloaded(void);

/* The rest return 0 or a negative errno, and are called with no lock held. */
int gb_api_configure(struct gb_api_error *error);

/* Also loads and initialises the driver, and checks that it has this GPU. */
int gb_api_start(int device, struct gb_api_error *error);

/* Pushes the GPU's primary context, which the library keeps alive from then on. */
int gb_api_push_primary(CUdevice device, struct gb_api_error *error);

#endif
