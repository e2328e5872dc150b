/* Puts the shim into the environment of the program that is about to be executed. */
#ifndef GB_PRELOAD_H
#define GB_PRELOAD_H

#include "base/util.h"

#define GB_SHIM "libgreenboost_cuda.so"

/* False after printing why not. */
bool gb_preload_shim(void);

#endif
