/* The shim's options in this process. */
#ifndef GB_SHIM_H
#define GB_SHIM_H

#include "base/options.h"

/*
 * Constant once gb_shim_configured() has returned, but for @report, @report_size, @headroom and
 * @ram, which --report auto sets once under gb_core_lock.
 */
extern struct gb_options gb_options;

/*
 * Reads the options at the first call, so that a program which never uses CUDA costs nothing.
 * False if they are bad, or turn the shim off.
 */
bool gb_shim_configured(void);

/*
 * The same, but true also while a shortage keeps the options from being read. A program keeps the
 * functions that it has looked up, so it must get the hooks even then.
 */
bool gb_shim_may_serve(void);

/* What is wrong with the options, if they are bad. */
extern char gb_shim_problem[GB_ERROR_MAX];

#endif
