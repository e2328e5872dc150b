#include "tiers/pattern_kernels.h"

#define TILE 1024ULL

GB_DEVICE u32 tile_size(u64 count, u64 at)
{
	return (u32)(count - at < TILE ? count - at : TILE);
}

GB_KERNEL gb_pattern_fill(struct gb_pattern p)
{
	for (u64 at = gb_block() * TILE; at < p.count; at += gb_blocks() * TILE)
		gb_for_each_item(i, tile_size(p.count, at))
			p.words[at + i] = gb_pattern_word(p.seed, at + i);
}

GB_KERNEL gb_pattern_check(struct gb_pattern p)
{
	for (u64 at = gb_block() * TILE; at < p.count; at += gb_blocks() * TILE)
		gb_for_each_item(i, tile_size(p.count, at))
			if (p.words[at + i] != gb_pattern_word(p.seed, at + i))
				*p.wrong = 1;
}
