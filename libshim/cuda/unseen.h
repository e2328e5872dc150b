/*
 * Some of the driver's own libraries give the GPU work on the program's memory through private
 * entry points, which no hook sees. A library that is loaded with RTLD_DEEPBIND finds the driver
 * before the shim. The gate cannot hold such work back, so nothing may move in a process that has
 * loaded either. A drain does wait for it, so freed memory can still be released.
 */
#ifndef GB_UNSEEN_H
#define GB_UNSEEN_H

#include "base/util.h"

/*
 * For gb_scan_file(). A library holds the names of those that it links to, and a static runtime
 * that of the driver.
 */
bool gb_names_cuda(const char *text, size_t size, void *unused);

/* Before each of the program's calls of dlopen(). */
void gb_unseen_before_load(bool deep);

/* What one such library is for, or NULL if none is loaded. Under gb_core_lock, and cheap. */
const char *gb_unseen_worker(void);

#endif
