/* Tells the user when a program's calls reach the driver without passing the shim. */
#ifndef GB_BYPASS_H
#define GB_BYPASS_H

#include <dlfcn.h>

/* No library defines this. The shim's dlsym answers for it, which shows that it was reached. */
#define GB_PROBE_SYMBOL "cuGreenBoostProbe"

void *gb_dlsym_probe(void *handle, const char *symbol);

/* Before the program loads the library at @path, with dlmopen's other arguments. */
void gb_look_for_bypass(Lmid_t namespace, const char *path, int flags);

#endif
