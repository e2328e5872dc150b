/* The system's limits on a process, for which an allocation can fail although memory is free. */
#ifndef GB_CEILINGS_H
#define GB_CEILINGS_H

#include "base/util.h"

/* The limit on descriptors, and what to do about it, if none is free just now; or NULL. */
const char *gb_descriptor_ceiling(void);

/*
 * The same for any other limit that an allocation of @size in pieces of @piece would reach. The
 * driver gives one error for all of them, so this asks the kernel afterwards. It is slow.
 */
const char *gb_ceiling_reached(size_t size, size_t piece);

#endif
