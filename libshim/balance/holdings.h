/* What follows when the program has allocated or freed. */
#ifndef GB_HOLDINGS_H
#define GB_HOLDINGS_H

#include "memory/pause.h"

/* Ends each request that may have changed the holdings: makes a rebalance due if that would pay. */
void gb_holdings_changed(struct gb_device *dev);

/*
 * Releases @garbage in a pause now, or else in the next. After an error it is still the caller's.
 * Work in the context @user, if there is one, may be using it too.
 */
CUresult gb_discard(struct gb_device *dev, struct gb_garbage *garbage, CUcontext user,
		    enum gb_patience patience);

/* Releases the garbage and the regions of a context that no longer exists. The gate is closed. */
void gb_release_context(CUcontext ctx);

#endif
