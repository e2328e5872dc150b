/* Puts the shim into the environment of the program that is about to be executed. */
#ifndef GB_PRELOAD_H
#define GB_PRELOAD_H

#include <limits.h>

#include "base/util.h"

#define GB_SHIM "libgreenboost_cuda.so"

/* Gives its @path. False after printing why not. */
bool gb_preload_shim(char path[PATH_MAX]);

#endif
