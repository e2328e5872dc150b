/* The kernels that keep the expert cache's table. */
#include "accel/accel_kernels.h"

/* A free slot has 0. An expert that a prompt brought in goes before any that a token has needed. */
#define STAMP_ADMITTED 1
#define STAMP_NEEDED (~0ULL >> GB_SLOT_BITS)
/* So long before the clock's start that a history of 0 counts for nothing. */
#define EPOCH (16ULL * GB_HALF_LIFE)

GB_DEVICE void evict(struct gb_table t, u32 slot)
{
	u32 entry = t.entry_in[slot];

	if (entry) {
		t.slot_of[entry - 1] = 0;
		t.news[entry - 1].cached = 0;
	}
	t.entry_in[slot] = 0;
	t.stamp[slot] = 0;
}

GB_DEVICE void assign(struct gb_table t, u32 slot, u32 entry, u64 stamp)
{
	t.entry_in[slot] = entry + 1;
	t.slot_of[entry] = slot + 1;
	t.stamp[slot] = stamp;
	t.news[entry].cached = 1;
}

/* For an empty slot. Its stamp keeps it from being taken. */
GB_DEVICE void set_aside(struct gb_table t, u32 slot, u32 spare)
{
	t.stamp[slot] = STAMP_NEEDED;
	t.head->guesses.slot[spare] = slot;
}

/* If the launch of gb_fetch failed, the table names slots that were never filled. */
GB_DEVICE void undo_unfetched(struct gb_table t)
{
	if (t.head->unfetched)
		gb_for_each_item(j, t.head->jobs)
			evict(t, t.head->job[j].slot);
	gb_barrier();
}

/*
 * A history is the time at which one use would count as much as all of the expert's, so it needs
 * no ageing. This adds a use: the later of the two, plus log2(1 + 2^-gap) half-lives, to within 4%.
 */
GB_DEVICE u64 with_use(u64 history, u64 now)
{
	u64 earlier = gb_smaller(history, now), later = history + now - earlier;
	u64 gap = later - earlier;
	u32 part = (u32)(gap % GB_HALF_LIFE), share;

	/* Both curves are a line bent by a parabola. */
	share = GB_HALF_LIFE - part / 2 - part * (GB_HALF_LIFE - part) / (6 * GB_HALF_LIFE);
	share >>= gb_smaller(gap / GB_HALF_LIFE, 31);
	later += share + share * (GB_HALF_LIFE - share) / (3 * GB_HALF_LIFE);
	return gb_smaller(later, STAMP_NEEDED - 1);
}

/* An id that names no expert is one that the engine's kernels pass over. */
GB_KERNEL gb_count(struct gb_count p)
{
	GB_SHARED u32 columns[GB_MAX_EXPERTS];

	gb_for_each_item(e, p.experts)
		columns[e] = 0;
	gb_barrier();
	gb_for_each_item(i, p.count) {
		u32 id = p.ids[i / p.per_token * p.ids_stride + i % p.per_token];

		if (id < p.experts)
			gb_fetch_inc(&columns[id]);
	}
	gb_barrier();
	gb_for_each_item(e, p.experts)
		p.columns[e] = columns[e];
}

/* What the threads of gb_route share. */
struct routing {
	u64 stamps[GB_MAX_IDS], keys[GB_THREADS];
	u32 wanted[GB_MAX_IDS], missing[GB_MAX_IDS];
	u32 count, misses;
};

GB_DEVICE u32 id_position(struct gb_route p, u32 i)
{
	return i / p.per_token * p.ids_stride + i % p.per_token;
}

/* Returns how many. The host promises a slot for each id; of columns, only those that fit count. */
GB_DEVICE u32 list_wanted(struct gb_route p, struct routing *r)
{
	u32 room = (u32)gb_smaller(p.table.head->slots - p.table.head->guesses.spares, GB_MAX_IDS);

	/* A wild id has no right result in place either; it must not damage the table. */
	gb_for_each_item(i, p.ids ? p.count : 0)
		r->wanted[i] = p.first + (u32)gb_smaller(p.ids[id_position(p, i)], p.experts - 1);
	gb_for_each_item(e, p.ids ? 0 : p.experts) {
		u32 i = p.columns[e] ? gb_fetch_inc(&r->count) : room;

		if (i < room)
			r->wanted[i] = p.first + e;
	}
	gb_barrier();
	return p.ids ? p.count : (u32)gb_smaller(r->count, room);
}

/* Gives the slot that it has the highest stamp, so that it is not evicted, or lists it, once. */
GB_DEVICE void look_up(struct gb_route p, struct routing *r, u32 i, u64 now)
{
	u32 entry = r->wanted[i], slot = p.table.slot_of[entry], earlier = 0;
	u64 history = p.table.history[entry];

	/* Stored after a barrier, so an id that repeats gets one value, and counts once. */
	r->stamps[i] = p.counted ? with_use(history, now) : history;
	if (slot) {
		p.table.stamp[slot - 1] = STAMP_NEEDED;
		return;
	}
	while (r->wanted[earlier] != entry)
		earlier++;
	if (earlier == i)
		r->missing[gb_fetch_inc(&r->misses)] = entry;
}

/* Makes job @j of a miss. If it was guessed, it gets that slot, and @victim becomes the spare. */
GB_DEVICE void place(struct gb_route p, u32 j, u32 entry, u32 victim)
{
	const struct gb_guesses *guesses = &p.table.head->guesses;
	struct gb_job job = { entry - p.first, victim, 0 };

	evict(p.table, victim);
	for (u32 g = 0; p.takes_guesses && g < guesses->count; g++) {
		u32 before = (u32)gb_smaller(guesses->tiles, (u64)g * p.slot_tiles);

		if (guesses->entry[g] != entry)
			continue;
		job.slot = guesses->slot[g];
		job.done = (u32)gb_smaller(guesses->tiles - before, p.slot_tiles);
		set_aside(p.table, victim, g);
		break;
	}
	assign(p.table, job.slot, entry, STAMP_NEEDED);
	p.table.head->job[j] = job;
}

/*
 * The slots are dealt into lanes, each lane offers its lowest, and the lowest offers are taken.
 * Needed and spare slots rank last, and there are always enough others.
 */
GB_DEVICE void place_misses(struct gb_route p, struct routing *r)
{
	u32 slots = p.table.head->slots;

	gb_for_each_item(lane, GB_THREADS) {
		u64 best = ~0ULL;

		for (u32 slot = lane; slot < slots; slot += GB_THREADS)
			best = gb_smaller(best, p.table.stamp[slot] << GB_SLOT_BITS | slot);
		r->keys[lane] = best;
	}
	gb_barrier();
	gb_for_each_item(lane, (u32)gb_smaller(slots, GB_THREADS)) {
		u64 key = r->keys[lane];
		u32 rank = 0;

		for (u32 other = 0; other < GB_THREADS; other++)
			rank += r->keys[other] < key;
		if (rank < r->misses)
			place(p, rank, r->missing[rank], (u32)key & ((1U << GB_SLOT_BITS) - 1));
	}
	gb_barrier();
}

/* Gives the engine's kernel its @i-th id as a slot, and the scales that it will look up by that. */
GB_DEVICE void translate(struct gb_route p, u32 i, u32 entry, u32 slot)
{
	u32 id = p.ids[id_position(p, i)];

	/* A negative id tells some engines' kernels to skip it. */
	p.table.head->ids[id_position(p, i)] = (int)id < 0 ? id : slot;
	if (p.scales[0])
		p.table.scales[0][slot] = p.scales[0][entry - p.first];
	if (p.scales[1])
		p.table.scales[1][slot] = p.scales[1][entry - p.first];
}

/* By one thread. */
GB_DEVICE void count_launch(struct gb_route p, u32 lookups, u32 misses)
{
	struct gb_gpu_counters counters = *p.counting.master;

	counters.lookups += lookups;
	counters.misses += misses;
	counters.fetched_bytes += misses * p.slot_bytes;
	for (u32 j = 0; j < misses; j++)
		counters.guessed_bytes +=
			gb_smaller(p.table.head->job[j].done * GB_TILE, p.slot_bytes);
	gb_publish(p.counting, counters);
}

/* Gives each expert in use a slot, translates any ids to those, and lists what must be fetched. */
GB_KERNEL gb_route(struct gb_route p)
{
	GB_SHARED struct routing r;
	struct gb_table t = p.table;
	u64 now = t.head->clock + EPOCH;
	u32 count;

	if (!gb_thread())
		r.count = r.misses = 0;
	undo_unfetched(t);
	count = list_wanted(p, &r);
	gb_for_each_item(i, count)
		look_up(p, &r, i, now);
	gb_barrier();
	if (r.misses)
		place_misses(p, &r);

	gb_for_each_item(i, count) {
		u32 entry = r.wanted[i], slot = t.slot_of[entry] - 1;

		if (p.ids)
			translate(p, i, entry, slot);
		t.history[entry] = r.stamps[i];
		t.stamp[slot] = r.stamps[i] ? r.stamps[i] : STAMP_ADMITTED;
	}
	/* The last thread, which seldom has an id, so that its loads overlap theirs. */
	if (gb_thread() != gb_threads() - 1)
		return;
	t.head->jobs = t.head->unfetched = r.misses;
	if (p.takes_guesses)
		t.head->guesses.count = p.forecast->halt = 0;
	if (p.counted)
		t.head->clock = now - EPOCH + p.tick;
	if (p.counted || r.misses)
		count_launch(p, p.counted ? count : 0, r.misses);
}

/*
 * Gives free slots to the experts that a large batch uses most, up to the group's quota: then
 * every layer has some to copy, and its compute to hide behind that. A prompt evicts nothing.
 */
GB_KERNEL gb_admit(struct gb_route p)
{
	GB_SHARED u32 demand[GB_MAX_EXPERTS];
	GB_SHARED u32 held, wanted, taken;
	struct gb_table t = p.table;

	if (!gb_thread())
		held = wanted = taken = 0;
	undo_unfetched(t);

	gb_for_each_item(e, p.experts) {
		u32 columns = p.columns[e], slot = t.slot_of[p.first + e];

		t.news[p.first + e].columns = (u8)gb_smaller(columns, 255);
		demand[e] = slot ? 0 : columns;
		if (slot)
			gb_fetch_inc(&held);
	}
	gb_barrier();

	gb_for_each_item(e, held < p.quota ? p.experts : 0) {
		u32 rank = 0;

		for (u32 other = 0; other < p.experts; other++)
			rank += demand[other] > demand[e] ||
				(demand[other] == demand[e] && other < e);
		if (demand[e] && held + rank < p.quota) {
			t.head->job[rank].expert = e;
			gb_fetch_inc(&wanted);
		}
	}
	gb_barrier();

	gb_for_each_item(slot, wanted ? t.head->slots : 0) {
		u32 j = t.stamp[slot] ? wanted : gb_fetch_inc(&taken);

		if (j < wanted) {
			struct gb_job job = { t.head->job[j].expert, slot, 0 };

			assign(t, slot, p.first + job.expert,
			       gb_smaller(demand[job.expert], EPOCH));
			t.head->job[j] = job;
		}
	}
	gb_barrier();

	if (!gb_thread())
		t.head->jobs = t.head->unfetched = (u32)gb_smaller(wanted, taken);
}

GB_KERNEL gb_drop(struct gb_edit p)
{
	gb_for_each_item(i, p.count)
		if (p.table.slot_of[p.first + i])
			evict(p.table, p.table.slot_of[p.first + i] - 1);
	if (!gb_thread())
		p.table.head->guesses.count = 0;
}

/* The last slots become the spare ones. */
GB_KERNEL gb_resize(struct gb_edit p)
{
	struct gb_table t = p.table;
	u32 usable = p.count - p.spares;

	undo_unfetched(t);
	gb_for_each_item(slot, t.head->slots)
		if (slot >= usable || !t.entry_in[slot])
			evict(t, slot);
	gb_barrier();
	gb_for_each_item(spare, p.spares)
		set_aside(t, usable + spare, spare);
	if (gb_thread())
		return;
	t.head->slots = p.count;
	t.head->unfetched = t.head->guesses.count = 0;
	t.head->guesses.spares = p.spares;
}
