/*
 * What MemAvailable does not say about the RAM that can be pinned. @root prefixes /proc and /sys,
 * and is "" outside tests.
 */
#ifndef GB_PINNING_H
#define GB_PINNING_H

#include "base/util.h"

/* The part of ZFS's cache that gives way. */
size_t gb_zfs_reclaimable(const char *root);

/*
 * RAM that GreenBoost's processes have freed and NVIDIA's driver has kept, if they now @hold so
 * much. The driver uses it again, or gives it up under pressure.
 */
size_t gb_driver_reclaimable(const char *root, size_t held);

/* The most that can be pinned in all: SIZE_MAX, except under WSL2. */
size_t gb_pinning_limit(const char *root);

/* Under WSL2, lowers that for later runs, as the driver has refused more. False elsewhere. */
bool gb_pinning_refused(const char *root, size_t held);

#endif
