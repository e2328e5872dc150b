/* Seeded random numbers that are the same with every C library. */
#ifndef GB_RANDOM_H
#define GB_RANDOM_H

#include "base/util.h"

/* SplitMix64: any state will do, and neighbouring seeds give unrelated sequences. */
static inline uint64_t random_next(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15ULL;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
	z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
	return z ^ z >> 31;
}

/* From 0 to @bound - 1. */
static inline size_t random_below(uint64_t *state, size_t bound)
{
	return (size_t)((unsigned __int128)random_next(state) * bound >> 64);
}

#endif
