/* What only the GPU can count, because a graph's replay makes no calls. */
#ifndef GB_COUNTERS_H
#define GB_COUNTERS_H

#include "base/kernel.h"

struct gb_gpu_counters {
	u64 lookups; /* experts asked of the cache, once per layer and token */
	u64 misses;
	u64 fetched_bytes;  /* read from RAM for those misses */
	u64 guessed_bytes;  /* the part of those that had come before the router ran */
	u64 gathered_bytes; /* of experts that a batch used, and that stayed outside the cache */
	u64 verified;	    /* launches compared under --accel verify */
	u64 differences;    /* those whose results differed */
};

#endif
