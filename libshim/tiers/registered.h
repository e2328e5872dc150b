/* What the pool, anon and memfd tiers share: pages that are put at a device address and pinned. */
#ifndef GB_REGISTERED_H
#define GB_REGISTERED_H

#include "tiers/tier.h"

/* Makes the mapping at @home that of @backing, until gb_registered_destroy(). */
void gb_registered_own(struct gb_backing *backing, void *home);

/* Takes @backing's pages from @fd, and closes it: a model has more extents than a process fds. */
CUresult gb_registered_adopt(struct gb_backing *backing, int fd);

/* Replaces what is mapped there with address space that faults, as the driver's reservation is. */
void gb_restore_reservation(CUdeviceptr addr, size_t size);

/* Gives the GPU the pages that are at @addr. A failure leaves them there. */
CUresult gb_registered_pin(const struct gb_backing *backing, CUdeviceptr addr);
void gb_registered_unpin(const struct gb_backing *backing, CUdeviceptr addr);

/* A tier's calls. The first is only for the pages of a file. */
CUresult gb_registered_map(const struct gb_backing *backing, CUdeviceptr addr);
CUresult gb_registered_unmap(const struct gb_backing *backing, CUdeviceptr addr);
void gb_registered_destroy(struct gb_backing *backing);

/* Whether the process has any such memory. Takes no lock. */
bool gb_registered_any(void);

#endif
