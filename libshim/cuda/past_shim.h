/*
 * Finds code that the loader has bound to the driver, past the shim. A library that is loaded with
 * RTLD_DEEPBIND looks among its own dependencies first. dlmopen() can also load a library into a
 * namespace of its own, where nothing is preloaded.
 */
#ifndef GB_PAST_SHIM_H
#define GB_PAST_SHIM_H

#include "base/util.h"

/* What the driver's file name starts with. */
#define GB_DRIVER_FILE "libcuda.so"

/*
 * For gb_scan_file(). A library holds the names of those that it links to, and a static runtime
 * that of the driver.
 */
bool gb_names_cuda(const char *text, size_t size, void *unused);

/* Any thread calls these before such a load. The shim never learns when the load has ended. */
void gb_expect_deep_load(const char *path);
void gb_expect_namespace(void);

/*
 * These look at what is loaded now. They read whole libraries or a file, but only in a program that
 * has asked for such a load. They do not wait for a library's constructor.
 */
bool gb_has_deeply_bound_cuda(void);
bool gb_has_driver_in_namespace(void);

#endif
