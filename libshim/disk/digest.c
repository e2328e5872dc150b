#include "disk/digest.h"

#include <string.h>

/* Independent sums, so that the processor can overlap their multiplications. */
#define LANES 4
/* 2^64 over the golden ratio: it is odd, and its bits have no pattern. */
#define MULTIPLIER 0x9e3779b97f4a7c15ULL

/* One to one in each argument, so that a change to a single word is always found. */
static uint64_t mix(uint64_t sum, uint64_t word)
{
	uint64_t product = (sum ^ word) * MULTIPLIER;

	/* A product carries a change only upwards, where the next word could undo it. */
	return (product ^ product >> 29) * MULTIPLIER;
}

static inline void mix_row(uint64_t sums[LANES], const char *bytes)
{
#pragma GCC unroll 4
	for (size_t lane = 0; lane < LANES; lane++) {
		uint64_t word;

		memcpy(&word, bytes + lane * sizeof(word), sizeof(word));
		sums[lane] = mix(sums[lane], word);
	}
}

uint64_t gb_digest(const void *data, size_t size)
{
	uint64_t sums[LANES] = { 1, 2, 3, 4 }, digest = size;
	char last[sizeof(sums)] = "";
	size_t whole = round_down(size, sizeof(last));

	for (size_t at = 0; at < whole; at += sizeof(last))
		mix_row(sums, (const char *)data + at);
	memcpy(last, (const char *)data + whole, size - whole);
	mix_row(sums, last);
	for (size_t lane = 0; lane < LANES; lane++)
		digest = mix(digest, sums[lane]);
	return digest;
}
