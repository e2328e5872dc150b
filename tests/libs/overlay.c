/* Hooks dlsym for a name of its own, and passes the rest straight to libc, as MangoHud does. */
#include <dlfcn.h>
#include <string.h>

#include "base/util.h"

GB_EXPORT void *dlsym(void *handle, const char *name)
{
	typeof(&dlsym) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");

	return strcmp(name, "no_such_name") != 0 ? real(handle, name) : (void *)starts_with;
}
