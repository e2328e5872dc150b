/* How the kernels copy: each block a tile at a time. */
#ifndef GB_TILES_H
#define GB_TILES_H

#include "accel/accel_kernels.h"

#define GB_LOADS (GB_TILE / GB_THREADS / sizeof(gb_words))

/* All of a thread's loads come before its stores, so that they are in flight together. */
GB_DEVICE void gb_copy_vectors(gb_words *dst, const gb_words *src, u32 count)
{
	gb_for_each_item(lane, GB_THREADS) {
		gb_words held[GB_LOADS];

		GB_UNROLL
		for (u32 n = 0; n < GB_LOADS; n++)
			if (lane + n * GB_THREADS < count)
				held[n] = src[lane + n * GB_THREADS];
		GB_UNROLL
		for (u32 n = 0; n < GB_LOADS; n++)
			if (lane + n * GB_THREADS < count)
				dst[lane + n * GB_THREADS] = held[n];
	}
}

GB_DEVICE void gb_copy_bytes(u8 *dst, const u8 *src, u32 size)
{
	u32 vectors = ((u64)dst | (u64)src) % sizeof(gb_words) ? 0 : size / sizeof(gb_words);
	u32 done = vectors * sizeof(gb_words);

	gb_copy_vectors((gb_words *)dst, (const gb_words *)src, vectors);
	gb_for_each_item(i, size - done)
		dst[done + i] = src[done + i];
}

/* With paging, a tile can lie in two pages. These are their shifts. */
struct gb_shifts {
	u64 first, last;
};

GB_DEVICE struct gb_shifts gb_shifts_of(struct gb_copy whole, struct gb_paging paging, u64 tile)
{
	u64 at = tile * GB_TILE, end = gb_smaller(at + GB_TILE, whole.size);
	struct gb_shifts shifts = { 0, 0 };

	if (paging.shift) {
		shifts.first = gb_shift_at(paging, (u64)whole.src + at);
		shifts.last = gb_shift_at(paging, (u64)whole.src + end - 1);
	}
	return shifts;
}

GB_DEVICE void gb_copy_shifted(struct gb_copy whole, struct gb_shifts shifts, u64 tile)
{
	u64 at = tile * GB_TILE, end = gb_smaller(at + GB_TILE, whole.size), shift = shifts.first;

	do {
		const u8 *src = whole.src + at;
		u64 part = end - at;

		if (shift != shifts.last)
			part = GB_PAGE - (u64)src % GB_PAGE;
		gb_copy_bytes(whole.dst + at, src + (long long)(shift & ~GB_UNREADY), (u32)part);
		at += part;
		shift = shifts.last;
	} while (at < end);
}

GB_DEVICE void gb_copy_tile(struct gb_copy whole, struct gb_paging paging, u64 tile)
{
	gb_copy_shifted(whole, gb_shifts_of(whole, paging, tile), tile);
}

#endif
