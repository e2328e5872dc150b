#include "tiers/move_kernels.h"

typedef u32 vector __attribute__((vector_size(16), may_alias));

GB_DEVICE void move_byte(u64 dst, u64 src, u32 at, u32 pattern)
{
	((u8 *)dst)[at] = src ? ((const u8 *)src)[at] : (u8)(pattern >> (dst + at) % 4 * 8);
}

/* Bytes up to the first aligned address, then vectors if both sides allow it, then bytes again. */
GB_DEVICE void move_tile(u64 dst, u64 src, u32 size, u32 pattern)
{
	vector fill = { pattern, pattern, pattern, pattern };
	u32 head = (u32)(-dst % sizeof(vector)), vectors, done;

	if (head > size || (src && (dst ^ src) % sizeof(vector)))
		head = size;
	vectors = (size - head) / sizeof(vector);
	done = head + vectors * sizeof(vector);

	gb_for_each_item(i, head)
		move_byte(dst, src, i, pattern);
	gb_for_each_item(i, vectors)
		((vector *)(dst + head))[i] = src ? ((const vector *)(src + head))[i] : fill;
	gb_for_each_item(i, size - done)
		move_byte(dst, src, done + i, pattern);
}

GB_KERNEL gb_move(struct gb_move p)
{
	u64 per_row = (p.width + GB_MOVE_TILE - 1) / GB_MOVE_TILE;

	for (u64 tile = gb_block(); tile < per_row * p.rows * p.slices; tile += gb_blocks()) {
		u64 x = tile % per_row * GB_MOVE_TILE, y = tile / per_row % p.rows;
		u64 z = tile / per_row / p.rows, left = p.width - x;

		move_tile(p.dst.addr + z * p.dst.slice + y * p.dst.pitch + x,
			  p.src.addr ? p.src.addr + z * p.src.slice + y * p.src.pitch + x : 0,
			  (u32)(left < GB_MOVE_TILE ? left : GB_MOVE_TILE), p.pattern);
	}
}

typedef u64 pair __attribute__((vector_size(16), may_alias));

/* One to one, and each bit reaches all the others. The constants are SplitMix64's. */
GB_DEVICE u64 scramble(u64 word)
{
	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ULL;
	word = (word ^ word >> 27) * 0x94d049bb133111ebULL;
	return word ^ word >> 31;
}

/* One to one at each @place, so a change within 16 bytes is always found. */
GB_DEVICE void add_pair(struct gb_sum *sum, pair words, u64 place)
{
	u64 key = scramble(~place);
	u64 high = words[1] + scramble(words[0] ^ key);
	u64 low = words[0] + scramble(high + key);

	sum->low += scramble(low);
	sum->high += scramble(high ^ low);
}

GB_KERNEL gb_scan(struct gb_scan p)
{
	GB_SHARED struct gb_sum parts[GB_MOVE_THREADS];
	u64 stride = (u64)gb_blocks() * gb_threads();
	struct gb_sum sum = { 0, 0 };

	for (u64 i = (u64)gb_block() * gb_threads() + gb_thread(); i < p.size / sizeof(pair);
	     i += stride) {
		/* It is volatile, so that the compiler cannot read it once for each use. */
		pair words = ((const volatile pair *)p.src)[i];

		if (p.dst)
			((pair *)p.dst)[i] = words;
		if (p.sums)
			add_pair(&sum, words, i);
	}
	parts[gb_thread()] = sum;
	gb_barrier();
	if (!p.sums || gb_thread())
		return;
	for (u32 i = 1; i < gb_threads(); i++) {
		sum.low += parts[i].low;
		sum.high += parts[i].high;
	}
	((struct gb_sum *)p.sums)[gb_block()] = sum;
}
