/* The anon tier for memory whose pages are got and filled after it has been allocated. */
#ifndef GB_ANON_H
#define GB_ANON_H

#include "tiers/tier.h"

/*
 * Its backings start out late: their home is address space with no pages yet, and to map or unmap
 * them does nothing.
 */
extern const struct gb_tier gb_tier_late;

/* Maps a late backing, with what has been put in its home. A failure leaves it as it was. */
CUresult gb_anon_arrive(struct gb_backing *backing, CUdeviceptr addr);

#endif
