/*
 * A rebalance moves memory back into free VRAM, empties the slack, and sizes staging and the
 * caches. state.h says when.
 */
#ifndef GB_REBALANCE_H
#define GB_REBALANCE_H

#include "memory/pause.h"

/* Set once exit() has been called in a process that has had the watcher. Moves then stop. */
extern atomic_bool gb_exiting;

/* Whether the program has launched since the watcher last cleared this. */
extern atomic_bool gb_launched;

/* Calls that may be destroying a context. The watcher and rebalances give way to them. */
extern atomic_int gb_contexts_ending;

/* Before each launch and capture, with no lock held. */
void gb_rebalance_if_due(enum gb_patience patience);

/* Unless it is @at_launch, staging and the caches only shrink. */
void gb_rebalance(struct gb_device *dev, bool at_launch, enum gb_patience patience);

/* The most VRAM that a rebalance may fill, which is lower for a while after greenboost release. */
size_t gb_ceiling(struct gb_device *dev);

#endif
