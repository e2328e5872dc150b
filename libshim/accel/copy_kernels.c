/* The kernels that move weights, and compare results. */
#include "accel/accel_kernels.h"

#define LOADS (GB_TILE / GB_THREADS / sizeof(gb_words))

#define HALTED (~0U)

/* Where gb_gather finds an expert: one of these, or else a slot plus one. */
#define FROM_RAM 0U
#define FROM_NOWHERE (~0U)

/* All of a thread's loads come before its stores, so that they are in flight together. */
GB_DEVICE void copy_vectors(gb_words *dst, const gb_words *src, u32 count)
{
	gb_for_each_item(lane, GB_THREADS) {
		gb_words held[LOADS];

		GB_UNROLL
		for (u32 n = 0; n < LOADS; n++)
			if (lane + n * GB_THREADS < count)
				held[n] = src[lane + n * GB_THREADS];
		GB_UNROLL
		for (u32 n = 0; n < LOADS; n++)
			if (lane + n * GB_THREADS < count)
				dst[lane + n * GB_THREADS] = held[n];
	}
}

GB_DEVICE void copy_bytes(u8 *dst, const u8 *src, u32 size)
{
	u32 vectors = ((u64)dst | (u64)src) % sizeof(gb_words) ? 0 : size / sizeof(gb_words);
	u32 done = vectors * sizeof(gb_words);

	copy_vectors((gb_words *)dst, (const gb_words *)src, vectors);
	gb_for_each_item(i, size - done)
		dst[done + i] = src[done + i];
}

/* With paging, a tile can lie in two pages. */
GB_DEVICE void copy_tile(struct gb_copy whole, struct gb_paging paging, u64 tile)
{
	u64 at = tile * GB_TILE, end = gb_smaller(at + GB_TILE, whole.size);

	do {
		const u8 *src = whole.src + at;
		u64 part = end - at;

		if (paging.shift) {
			part = gb_smaller(part, GB_PAGE - (u64)src % GB_PAGE);
			src += (long long)paging.shift[((u64)src - paging.base) / GB_PAGE];
		}
		copy_bytes(whole.dst + at, src, (u32)part);
		at += part;
	} while (at < end);
}

/* One tile of the copy that fills a slot with one member of an expert. */
struct slot_tile {
	struct gb_copy whole;
	u32 member, tile;
};

/* A slot's tiles are numbered through its members. */
GB_DEVICE struct slot_tile find_tile(const struct gb_filling *p, u64 expert, u64 slot, u32 tile)
{
	struct slot_tile found = { { 0, 0, 0 }, 0, 0 };
	u32 before = 0;

	GB_UNROLL
	for (u32 m = 0; m < GB_MAX_MEMBERS; m++) {
		if (tile >= before && p->members[m].size) {
			found.whole = p->members[m];
			found.member = m;
			found.tile = tile - before;
		}
		before += gb_tiles(p->members[m].size);
	}
	found.whole.dst += slot * found.whole.size;
	found.whole.src += expert * found.whole.size;
	return found;
}

GB_DEVICE void copy_slot_tile(const struct gb_filling *p, u64 expert, u64 slot, u32 tile)
{
	struct slot_tile found = find_tile(p, expert, slot, tile);
	struct gb_paging unpaged = { 0, 0 };

	copy_tile(found.whole, unpaged, found.tile);
}

/* The blocks take tiles in turn, and carry on from one job to the next. */
GB_KERNEL gb_fetch(struct gb_fetch p)
{
	struct gb_table_head *head = p.group.head;
	u32 jobs = head->jobs, tile = gb_block();

	for (u32 j = 0; j < jobs; j++) {
		struct gb_job job = head->job[j];

		for (tile += job.done; tile < p.group.slot_tiles; tile += gb_blocks())
			copy_slot_tile(&p.group, job.expert, job.slot, tile);
		tile -= p.group.slot_tiles;
	}
	if (!gb_block() && !gb_thread())
		head->unfetched = 0;
}

/* Copies what the tile holds now to the pages that lie wholly within the expert at @home. */
GB_DEVICE void return_tile(struct slot_tile found, u64 home, struct gb_paging paging)
{
	u64 first = (home + GB_PAGE - 1) / GB_PAGE * GB_PAGE, start = home + found.tile * GB_TILE;
	u64 end = gb_smaller(start + GB_TILE, (home + found.whole.size) / GB_PAGE * GB_PAGE);

	for (u64 at = start < first ? first : start, part; at < end; at += part) {
		part = gb_smaller(end - at, GB_PAGE - at % GB_PAGE);
		copy_bytes((u8 *)(at + paging.shift[(at - paging.base) / GB_PAGE]),
			   found.whole.dst + (at - home), (u32)part);
	}
}

/* The blocks are not in step, so some send while others fetch. */
GB_KERNEL gb_exchange(struct gb_exchange p)
{
	struct gb_table_head *head = p.group.head;
	u32 jobs = head->jobs, tile = gb_block();

	for (u32 j = 0; j < jobs; j++) {
		struct gb_job job = head->job[j];

		for (tile += job.done; tile < p.group.slot_tiles; tile += gb_blocks()) {
			struct slot_tile found = find_tile(&p.group, job.expert, job.slot, tile);
			u64 home = job.evicted ? p.errand->homes[j][found.member] : 0;

			if (home)
				return_tile(found, home, p.paging);
			/* The two copies may share the tile out differently among the threads. */
			gb_barrier();
			copy_tile(found.whole, p.paging, found.tile);
		}
		tile -= p.group.slot_tiles;
	}
	if (!gb_block() && !gb_thread()) {
		head->unfetched = 0;
		*p.receipt = 1;
	}
}

/*
 * Returns 0 if it was halted. A tile that is taken is always finished, so once the kernel has
 * ended, all that were counted are there.
 */
GB_DEVICE u32 fill_spare(const struct gb_filling *group, struct gb_spare *spare,
			 const volatile u32 *halt)
{
	GB_SHARED u32 taken;
	u32 expert = spare->entry - 1 - group->first, slot = spare->slot;

	while (expert < group->experts) {
		u32 tile;

		if (!gb_thread())
			taken = *halt ? HALTED : gb_fetch_inc(&spare->tiles);
		gb_barrier();
		tile = taken;
		gb_barrier();
		if (tile >= group->slot_tiles)
			return tile != HALTED;
		copy_slot_tile(group, expert, slot, tile);
	}
	return 1;
}

/* Copies the guesses in their order, until it is halted or they are complete. */
GB_KERNEL gb_speculate(struct gb_speculate p)
{
	const volatile u32 *halt = &p.forecast->halt;
	u32 count = p.forecast->count;

	for (u32 g = 0; g < count; g++) {
		struct gb_guess guess = p.forecast->guess[g];

		GB_UNROLL
		for (u32 ahead = 0; ahead < GB_AHEAD; ahead++)
			if (ahead == guess.ahead &&
			    !fill_spare(&p.ahead[ahead], &p.ahead[ahead].head->spare[guess.spare],
					halt))
				return;
	}
}

/* Takes and returns this block's next tile, counted from the start of the copy. */
GB_DEVICE u32 copy_share(u8 *dst, const u8 *src, u64 size, struct gb_paging paging, u32 tile)
{
	struct gb_copy whole = { dst, src, size };

	for (; tile < gb_tiles(size); tile += gb_blocks())
		copy_tile(whole, paging, tile);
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
		p.errand->evicted[j] = j < jobs ? p.head->job[j].evicted : 0;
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
	if (!gb_block() && !gb_thread() && uncached) {
		struct gb_gpu_counters counters = *p.counting.master;

		counters.gathered_bytes += uncached * p.stride;
		gb_publish(p.counting, counters);
	}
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
	struct gb_gpu_counters counters;

	if (gb_thread())
		return;
	counters = *p.counting.master;
	counters.verified++;
	counters.differences +=
		p.found->tensors_differ || (p.found->pools_differ && !p.found->wrote_tensors);
	gb_publish(p.counting, counters);
}
