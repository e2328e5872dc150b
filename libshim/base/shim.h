/* The shim's options, and its start and end in a process. */
#ifndef GB_SHIM_H
#define GB_SHIM_H

#include "base/options.h"

/* Constant once gb_shim_enabled() has returned. */
extern struct gb_options gb_options;

/*
 * Reads the options at the first call, which only a hook makes: a program that never uses CUDA
 * costs nothing. False if the shim stands aside. The driver must be bound.
 */
bool gb_shim_enabled(void);

#endif
