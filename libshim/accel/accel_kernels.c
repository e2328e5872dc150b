#include "accel/accel_kernels.h"

/* Only loads of this width reach the speed of the link. */
typedef u32 vector __attribute__((vector_size(16), may_alias));

#define TILE (GB_THREADS * sizeof(vector))

/* A free slot has 0. An expert that a prompt brought in goes before any that a token has needed. */
#define STAMP_ADMITTED 1
#define STAMP_NEEDED (~0ULL >> GB_SLOT_BITS)
/* So long before the clock's start that a history of 0 counts for nothing. */
#define EPOCH (16ULL * GB_HALF_LIFE)

GB_DEVICE u64 smaller(u64 a, u64 b)
{
	return a < b ? a : b;
}

GB_DEVICE void copy_tile(u8 *dst, const u8 *src, u32 size)
{
	u32 vectors = ((u64)dst | (u64)src) % sizeof(vector) ? 0 : size / sizeof(vector);
	u32 done = vectors * sizeof(vector);

	gb_for_each_item(i, vectors)
		((vector *)dst)[i] = ((const vector *)src)[i];
	gb_for_each_item(i, size - done)
		dst[done + i] = src[done + i];
}

/*
 * The blocks take tiles in turn, and carry on from one copy to the next, so that many short
 * copies still occupy them all. Takes and returns this block's next tile, counted from the start
 * of the copy.
 */
GB_DEVICE u64 copy_share(u8 *dst, const u8 *src, u64 size, u64 tile)
{
	u64 tiles = (size + TILE - 1) / TILE;

	for (; tile < tiles; tile += gb_blocks())
		copy_tile(dst + tile * TILE, src + tile * TILE,
			  (u32)smaller(size - tile * TILE, TILE));
	return tile - tiles;
}

GB_KERNEL gb_fetch(struct gb_fetch p)
{
	u32 jobs = p.head->jobs;
	u64 tile = gb_block();

	for (u32 j = 0; j < jobs; j++) {
		struct gb_job job = p.head->job[j];

		GB_UNROLL
		for (u32 m = 0; m < GB_MAX_MEMBERS; m++) {
			struct gb_copy c = p.members[m];

			if (m < p.count)
				tile = copy_share(c.dst + job.slot * c.size,
						  c.src + job.expert * c.size, c.size, tile);
		}
	}
	if (!gb_block() && !gb_thread())
		p.head->unfetched = 0;
}

GB_KERNEL gb_gather(struct gb_gather p)
{
	u64 tile = gb_block();

	for (u32 e = 0; e < p.experts; e++) {
		u64 at = e * p.stride, end = at + p.stride;
		u32 slot = p.slot_of ? p.slot_of[e] : 0;

		if (p.bounds[e + 1] == p.bounds[e])
			continue;
		tile = copy_share(p.whole.dst + at,
				  slot ? p.slots + (slot - 1) * p.stride : p.whole.src + at,
				  p.stride, tile);
		/* If the next expert is used too, these bytes are written twice, with one value. */
		tile = copy_share(p.whole.dst + end, p.whole.src + end,
				  smaller(p.whole.size - end, GB_TAIL), tile);
	}
}

GB_DEVICE void evict(struct gb_table t, u32 slot)
{
	if (t.entry_in[slot])
		t.slot_of[t.entry_in[slot] - 1] = 0;
	t.entry_in[slot] = 0;
	t.stamp[slot] = 0;
}

GB_DEVICE void assign(struct gb_table t, u32 slot, u32 entry, u64 stamp)
{
	t.entry_in[slot] = entry + 1;
	t.slot_of[entry] = slot + 1;
	t.stamp[slot] = stamp;
}

/* If the launch of gb_fetch failed, the table names slots that were never filled. */
GB_DEVICE void undo_unfetched(struct gb_table t)
{
	if (t.head->unfetched)
		gb_for_each_item(j, t.head->jobs)
			evict(t, t.head->job[j].slot);
	gb_barrier();
}

/* All threads call this, and thread 0 gets the answer. @keys is shared. */
GB_DEVICE u32 lowest_slot(struct gb_table t, u32 slots, u64 *keys)
{
	u64 best = ~0ULL;

	gb_for_each_item(slot, slots)
		best = smaller(best, t.stamp[slot] << GB_SLOT_BITS | slot);
	keys[gb_thread()] = best;
	for (u32 half = gb_threads() / 2; half; half /= 2) {
		gb_barrier();
		if (gb_thread() < half) {
			best = smaller(best, keys[gb_thread() + half]);
			keys[gb_thread()] = best;
		}
	}
	return (u32)(best & ((1U << GB_SLOT_BITS) - 1));
}

GB_DEVICE void publish(struct gb_counting counting, struct gb_gpu_counters counters)
{
	*counting.master = counters;
	*counting.mirror = counters;
}

/* Thread 0 alone. */
GB_DEVICE void post_jobs(struct gb_route p, u32 jobs, u32 misses)
{
	struct gb_gpu_counters counters;

	p.table.head->jobs = jobs;
	p.table.head->unfetched = jobs;
	if (!jobs && !p.lookups)
		return;
	counters = *p.counting.master;
	counters.lookups += p.lookups;
	counters.misses += misses;
	counters.fetched_bytes += misses * p.slot_bytes;
	publish(p.counting, counters);
}

/*
 * A history is the time at which one use would count as much as all of the expert's, so it needs
 * no ageing. This adds a use: the later of the two, plus log2(1 + 2^-gap) half-lives, to within 4%.
 */
GB_DEVICE u64 with_use(u64 history, u64 now)
{
	u64 earlier = smaller(history, now), later = history + now - earlier, gap = later - earlier;
	u32 part = (u32)(gap % GB_HALF_LIFE), share;

	/* Both curves are a line bent by a parabola. */
	share = GB_HALF_LIFE - part / 2 - part * (GB_HALF_LIFE - part) / (6 * GB_HALF_LIFE);
	share >>= smaller(gap / GB_HALF_LIFE, 31);
	later += share + share * (GB_HALF_LIFE - share) / (3 * GB_HALF_LIFE);
	return smaller(later, STAMP_NEEDED - 1);
}

GB_DEVICE u32 id_position(struct gb_route p, u32 i)
{
	return i / p.per_token * p.ids_stride + i % p.per_token;
}

/* Gives the engine's kernel its @i-th id as a slot, and the scales that it will look up by that. */
GB_DEVICE void translate(struct gb_route p, u32 i, u32 entry)
{
	u32 slot = p.table.slot_of[entry] - 1;

	p.table.head->ids[id_position(p, i)] = slot;
	if (p.scales[0])
		p.table.scales[0][slot] = p.scales[0][entry - p.first];
	if (p.scales[1])
		p.table.scales[1][slot] = p.scales[1][entry - p.first];
}

/*
 * Translates ids to slots, and lists what must be fetched. The slots that this launch needs get
 * the highest stamp first, and there are at least as many slots as ids, so none of them is evicted.
 */
GB_KERNEL gb_route(struct gb_route p)
{
	GB_SHARED u64 keys[GB_THREADS];
	GB_SHARED u64 stamps[GB_MAX_IDS];
	GB_SHARED u32 wanted[GB_MAX_IDS];
	GB_SHARED u8 missing[GB_MAX_IDS];
	struct gb_table t = p.table;
	u64 now = t.head->clock + EPOCH;
	u32 slots = t.head->slots, jobs = 0;

	undo_unfetched(t);
	gb_for_each_item(i, p.count) {
		/* A wild id has no right result in place either; it must not damage the table. */
		u32 entry = p.first + (u32)smaller(p.choice[id_position(p, i)], p.experts - 1);
		u32 slot = t.slot_of[entry];

		wanted[i] = entry;
		missing[i] = !slot;
		/* Stored after a barrier, so an id that repeats gets one value, and counts once. */
		stamps[i] = p.lookups ? with_use(t.history[entry], now) : t.history[entry];
		if (slot)
			t.stamp[slot - 1] = STAMP_NEEDED;
	}
	gb_barrier();

	for (u32 i = 0; i < p.count; i++) {
		u32 slot;

		if (!missing[i])
			continue;
		slot = lowest_slot(t, slots, keys);
		/* The same id may have come earlier in the list. */
		if (!gb_thread() && !t.slot_of[wanted[i]]) {
			evict(t, slot);
			assign(t, slot, wanted[i], STAMP_NEEDED);
			t.head->job[jobs].expert = wanted[i] - p.first;
			t.head->job[jobs++].slot = slot;
		}
		gb_barrier();
	}

	gb_for_each_item(i, p.count) {
		translate(p, i, wanted[i]);
		t.history[wanted[i]] = stamps[i];
		t.stamp[t.slot_of[wanted[i]] - 1] = stamps[i] ? stamps[i] : STAMP_ADMITTED;
	}
	if (!gb_thread()) {
		t.head->clock += p.lookups ? p.tick : 0;
		post_jobs(p, jobs, jobs);
	}
}

/* Gives the experts that a batch uses whatever slots are free. A prompt evicts nothing. */
GB_KERNEL gb_admit(struct gb_route p)
{
	GB_SHARED u32 wanted, taken;
	struct gb_table t = p.table;

	if (!gb_thread())
		wanted = taken = 0;
	undo_unfetched(t);

	gb_for_each_item(e, (u32)smaller(p.experts, GB_MAX_JOBS))
		if (p.choice[e + 1] != p.choice[e] && !t.slot_of[p.first + e])
			t.head->job[gb_fetch_inc(&wanted)].expert = e;
	gb_barrier();

	gb_for_each_item(slot, t.head->slots) {
		u32 j = t.entry_in[slot] ? wanted : gb_fetch_inc(&taken);

		if (j < wanted) {
			assign(t, slot, p.first + t.head->job[j].expert, STAMP_ADMITTED);
			t.head->job[j].slot = slot;
		}
	}
	gb_barrier();

	if (!gb_thread())
		post_jobs(p, (u32)smaller(wanted, taken), 0);
}

GB_KERNEL gb_drop(struct gb_edit p)
{
	gb_for_each_item(i, p.count)
		if (p.table.slot_of[p.first + i])
			evict(p.table, p.table.slot_of[p.first + i] - 1);
}

GB_KERNEL gb_resize(struct gb_edit p)
{
	u32 slots = p.table.head->slots;

	gb_barrier();
	gb_for_each_item(slot, slots)
		if (slot >= p.count)
			evict(p.table, slot);
	if (!gb_thread())
		p.table.head->slots = p.count;
}

GB_KERNEL gb_compare(struct gb_compare p)
{
	for (u64 at = gb_block() * TILE; at < p.count; at += gb_blocks() * TILE)
		gb_for_each_item(i, (u32)smaller(p.count - at, TILE))
			if (p.a[at + i] != p.b[at + i])
				*p.differs = 1;
}

GB_KERNEL gb_tally(struct gb_compare p)
{
	struct gb_gpu_counters counters;

	if (gb_thread())
		return;
	counters = *p.counting.master;
	counters.verified++;
	counters.differences += *p.differs;
	publish(p.counting, counters);
}
