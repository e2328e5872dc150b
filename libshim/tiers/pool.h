/* The pool of greenboost.ko. */
#ifndef GB_POOL_TIER_H
#define GB_POOL_TIER_H

#include "base/util.h"

/* 0 if the device can be used, or else an errno. EPROTO means a module of another ABI. */
int gb_pool_probe(void);

/* What this user could allocate from it now; 0 if it cannot be asked. */
size_t gb_pool_available(void);

#endif
