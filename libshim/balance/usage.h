/*
 * Keeps hot the parts of a KV cache, and of scratch, that an engine's steps use. These functions
 * take gb_core_lock themselves.
 */
#ifndef GB_USAGE_H
#define GB_USAGE_H

#include "base/rangemap.h"

/* Lists up to @most allocations of scratch whose use is followed. Returns how many. */
size_t gb_followed_scratch(struct gb_range *ranges, size_t most);

/* The coming step uses this range; only a little of each granule if it is @sparse. */
void gb_step_uses(struct gb_range range, bool sparse);

/* That was all. Whatever has to move does so before the step's first launch. */
void gb_step_described(void);

#endif
