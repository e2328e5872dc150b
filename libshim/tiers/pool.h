/* The pool of greenboost.ko. */
#ifndef GB_POOL_TIER_H
#define GB_POOL_TIER_H

#include "base/util.h"

/* 0 if the device can be used, or else an errno. EPROTO means a module of another ABI. */
int gb_pool_probe(void);

/* What this user could allocate from the pool now; zeros if it cannot be asked. */
struct gb_pool_supply {
	size_t set_aside;
	size_t regainable; /* given up to the kernel, and so also part of the available RAM */
};

struct gb_pool_supply gb_pool_supply(void);

/* Whether the kernel can take the pool's free pages when it is short of memory. */
bool gb_pool_shrinks(void);

/* The fd of a new dma-buf, or -1. */
int gb_pool_allocate(size_t size);

#endif
