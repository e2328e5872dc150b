/* The kernels that copy weights into buffers, and compare results. */
#include "accel/tiles.h"

/* Where gb_gather finds an expert: one of these, or else a slot plus one. */
#define FROM_RAM 0U
#define FROM_NOWHERE (~0U)

/* Takes and returns this block's next tile, counted from the start of the copy. */
GB_DEVICE u32 copy_share(u8 *dst, const u8 *src, u64 size, struct gb_paging paging, u32 tile)
{
	struct gb_copy whole = { dst, src, size };

	for (; tile < gb_tiles(size); tile += gb_blocks())
		gb_copy_tile(whole, paging, tile);
	return tile - gb_tiles(size);
}

GB_KERNEL gb_copy_paged(struct gb_paged_copy p)
{
	copy_share(p.whole.dst, p.whole.src, p.whole.size, p.paging, gb_block());
}

GB_DEVICE u32 is_in(const struct gb_expert_set *set, u32 expert)
{
	u32 word = 0;

	GB_UNROLL
	for (u32 w = 0; w < GB_MAX_EXPERTS / 32; w++)
		word = w == expert / 32 ? set->bits[w] : word;
	return word >> expert % 32 & 1;
}

GB_DEVICE u32 is_used(const struct gb_gather *p, u32 expert)
{
	return p->columns[expert] != 0;
}

GB_DEVICE u32 home_of(const struct gb_gather *p, u32 expert)
{
	return p->slot_of ? p->slot_of[expert] : FROM_RAM;
}

GB_KERNEL gb_ask(struct gb_ask p)
{
	u8 *needs = p.errand->needs;
	u32 jobs = p.head ? p.head->jobs : 0;

	if (p.request && !jobs && !(p.forecast && p.forecast->count))
		return;
	gb_for_each_item(e, p.gather.experts) {
		if (p.head || !is_used(&p.gather, e) || is_in(&p.gather.present, e))
			needs[e] = GB_NEEDS_NOTHING;
		else
			needs[e] = home_of(&p.gather, e) ? GB_NEEDS_TAIL : GB_NEEDS_ALL;
	}
	gb_barrier();
	gb_for_each_item(j, jobs)
		needs[p.head->job[j].expert] = GB_NEEDS_ALL;
	/* Only gb_admit makes more jobs than this, and it evicts nothing. */
	gb_for_each_item(j, p.head ? GB_MAX_IDS : 0)
		p.errand->evicted[j] = j < jobs ? p.entry_in[p.head->job[j].victim] : 0;
	gb_for_each_item(g, p.head ? GB_MAX_SPARES : 0) {
		struct gb_hunch hunch = { GB_AHEAD, 0 };

		if (p.forecast && g < p.forecast->count) {
			hunch.ahead = (u16)p.forecast->guess[g].ahead;
			hunch.expert = (u16)p.forecast->guess[g].expert;
		}
		p.errand->hunches[g] = hunch;
	}
	gb_barrier();
	if (p.request && !gb_thread()) {
		p.errand->request = p.request;
		gb_tell_host(&p.errand->pending, 1U);
	}
}

GB_KERNEL gb_gather(struct gb_gather p)
{
	struct gb_paging unpaged = { 0, 0 };
	GB_SHARED u32 source[GB_MAX_EXPERTS];
	GB_SHARED u32 uncached;
	u32 tile = gb_block();

	if (!gb_thread())
		uncached = 0;
	gb_barrier();
	gb_for_each_item(e, p.experts) {
		u32 used = is_used(&p, e), slot = home_of(&p, e);

		source[e] = used && !is_in(&p.present, e) ? slot : FROM_NOWHERE;
		if (used && slot == FROM_RAM)
			gb_fetch_inc(&uncached);
	}
	gb_barrier();

	for (u32 e = 0; e < p.experts; e++) {
		u64 at = e * p.stride, end = at + p.stride;
		u32 from = source[e];

		if (from == FROM_NOWHERE)
			continue;
		tile = copy_share(p.whole.dst + at,
				  from ? p.slots + (from - 1) * p.stride : p.whole.src + at,
				  p.stride, from ? unpaged : p.paging, tile);
		/* If the next expert is used too, these bytes are written twice, with one value. */
		tile = copy_share(p.whole.dst + end, p.whole.src + end,
				  gb_smaller(p.whole.size - end, GB_TAIL), p.paging, tile);
	}
	if (!gb_block() && !gb_thread() && uncached)
		gb_add_to(p.counting, gathered_bytes, uncached * p.stride);
}

GB_KERNEL gb_compare(struct gb_compare p)
{
	for (u64 at = gb_block() * GB_TILE; at < p.count; at += gb_blocks() * GB_TILE)
		gb_for_each_item(i, (u32)gb_smaller(p.count - at, GB_TILE))
			if (p.a[at + i] != p.b[at + i])
				*p.differs = 1;
}

GB_KERNEL gb_tally(struct gb_tally p)
{
	if (gb_thread())
		return;
	gb_add_to(p.counting, verified, 1);
	gb_add_to(p.counting, differences,
		  p.found->tensors_differ || (p.found->pools_differ && !p.found->wrote_tensors));
}
