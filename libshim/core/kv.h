/* Keeps the part of a KV cache that is in use hot. These take gb_core_lock themselves. */
#ifndef GB_KV_H
#define GB_KV_H

#include "base/rangemap.h"

/* The coming step reads this range; only a little of each granule if it is @sparse. */
void gb_kv_reads(struct gb_range range, bool sparse);

/* That was all. Whatever has to move does so before the step's first launch. */
void gb_kv_step(void);

#endif
