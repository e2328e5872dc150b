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
