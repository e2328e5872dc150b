/* Keeps launches from overtaking weights that are late: see memory/late.h. */
#ifndef GB_EARLY_H
#define GB_EARLY_H

#include "accel/launch.h"

/*
 * Waits for the weights that @launch can touch; it is NULL for a graph, or for a launch whose
 * parameters are not known. Called with no lock held, and returns at once unless any are late.
 *
 * Sets @early, which may be NULL without a @launch, if the launch names a model of which other
 * weights are still late. It must then run in place, because the fast path reads ahead.
 */
CUresult gb_await_weights(const struct gb_launch *launch, bool *early);

#endif
