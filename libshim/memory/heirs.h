/*
 * Stream-ordered memory belongs to no context, and outlives the one that allocated it. Its region
 * needs a context all the same: to move in, and to hold the registration of its RAM. So such a
 * region passes to an heir, which is any other context on its GPU. While there is none, the region
 * is an orphan: it has no context, and keeps its memory.
 */
#ifndef GB_HEIRS_H
#define GB_HEIRS_H

#include "memory/region.h"

/* Whether there is an orphan. It is read with no lock. */
extern atomic_bool gb_any_orphans;

/* Before a call that may destroy @ctx, while no other context is ending. It may pause. */
void gb_bequeath(CUcontext ctx);

/*
 * With the gate closed, after @lost has been destroyed: makes orphans of what it did not pass on.
 */
void gb_orphan(CUcontext lost);

/*
 * Gives the orphans on its GPU to @heir. With NULL, while no context is ending, it looks for heirs.
 */
void gb_adopt(CUcontext heir);

#endif
