/* What the pool and memfd tiers share: a file's pages, mapped at a device address and pinned. */
#ifndef GB_REGISTERED_H
#define GB_REGISTERED_H

#include "tiers/tier.h"

/* Takes @backing's pages from @fd, and closes it: a model has more extents than a process fds. */
CUresult gb_registered_adopt(struct gb_backing *backing, int fd);

CUresult gb_registered_map(const struct gb_backing *backing, CUdeviceptr addr);
CUresult gb_registered_unmap(const struct gb_backing *backing, CUdeviceptr addr);
void gb_registered_destroy(struct gb_backing *backing);

/* Whether the process has any such memory. Takes no lock. */
bool gb_registered_any(void);

#endif
