/* Questions for the dynamic loader. Look-ups do not pass through the shim's own dlsym. */
#ifndef GB_LOADER_H
#define GB_LOADER_H

#include "base/rangemap.h"

typedef void *(*gb_dlsym_fn)(void *handle, const char *name);

/* The dlsym that the shim's export hides. Safe before any constructor has run. */
gb_dlsym_fn gb_real_dlsym(void);

/* Like dlsym, but a miss leaves nothing behind for the program's dlerror(). */
void *gb_lookup(void *handle, const char *name);

/* The function of the C library's that an export of the shim hides, or another hook of it. */
void *gb_lookup_hidden(const char *name);

/* Looks in the loaded object that contains @addr, and in what that object links to. */
void *gb_lookup_near(const void *addr, const char *name);

/*
 * The definition of @name that @caller would have reached without the shim, or NULL. RTLD_NEXT
 * alone misses libraries that were loaded RTLD_LOCAL, as Python bindings load theirs.
 */
void *gb_lookup_next(const void *caller, const char *name);

/* The same where several versions of a library may be loaded: the caller's own comes first. */
void *gb_lookup_linked(const void *caller, const char *name);

/* Changes whenever a library is loaded or unloaded, and is never 0. Cheap. */
unsigned long long gb_loader_generation(void);

/* The addresses of the loaded library with this file name; none if there is no such library. */
struct gb_range gb_library_range(const char *name);

/*
 * Whether the call that will return to @caller came through the libraries of @route, the nearest
 * first, with no other between them. It has the starts of their file names, and ends with NULL.
 * This is slow, and false if the stack cannot be unwound.
 */
bool gb_called_through(const void *caller, const char *const *route);

/* The first unwinding loads a library. So call this first, if the above is to run under a lock. */
void gb_prepare_unwinding(void);

/* How many of the loaded libraries have a file name that starts with @prefix. */
size_t gb_libraries_named(const char *prefix);

#endif
