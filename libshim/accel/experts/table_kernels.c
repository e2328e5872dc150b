/* The kernels that keep the expert cache's table. */
#include "accel/accel_kernels.h"

/*
 * What a slot's claim has in place of uses; a free slot has 0. An expert that a prompt brought in
 * has so much for each of its columns, and goes before any that a token has needed.
 */
#define ADMITTED 1e-10F
#define NEEDED 1e30F
/* After so many tokens with no use, an expert's earlier uses count half. */
#define FADING 32.0F
/* So many claims are loaded at a time, and so are in flight together. */
#define SCANNED 8

GB_DEVICE struct gb_history claim_of(float uses, u32 now)
{
	struct gb_history claim = { now, uses };

	return claim;
}

GB_DEVICE void evict(struct gb_table t, u32 slot)
{
	u32 entry = t.entry_in[slot];

	if (entry) {
		t.slot_of[entry - 1] = 0;
		t.news[entry - 1].cached = 0;
	}
	t.entry_in[slot] = 0;
	t.claim[slot] = claim_of(0, 0);
}

GB_DEVICE void assign(struct gb_table t, u32 slot, u32 entry, struct gb_history claim)
{
	t.entry_in[slot] = entry + 1;
	t.slot_of[entry] = slot + 1;
	t.claim[slot] = claim;
	t.news[entry].cached = 1;
}

/* For an empty slot. Its claim keeps it from being taken. */
GB_DEVICE void set_aside(struct gb_table t, u32 slot, u32 spare)
{
	t.claim[slot] = claim_of(NEEDED, 0);
	t.head->spare[spare].slot = slot;
	t.head->spare[spare].entry = 0;
}

/* If the launch of gb_fetch or gb_exchange failed, the table names slots that were never filled. */
GB_DEVICE void undo_unfetched(struct gb_table t)
{
	if (t.head->unfetched)
		gb_for_each_item(j, t.head->jobs)
			evict(t, t.head->job[j].slot);
	gb_barrier();
}

GB_DEVICE struct gb_history with_use(struct gb_history history, u32 now)
{
	float idle = (float)(now - history.last) / GB_TOKEN;

	return claim_of(history.uses / (1 + idle / FADING) + 1, now);
}

/*
 * An expert is worth its uses over the tokens since the last, so a favourite outlasts a stranger
 * in proportion. The tokens are whole ones, because its layer has only one chance in each.
 */
GB_DEVICE float worth_of(struct gb_history claim, u32 now)
{
	u32 idle = now - claim.last, tokens = (idle - !!idle) / GB_TOKEN + 1;

	return claim.uses / (float)tokens;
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

/*
 * What the threads of gb_route share. The program waits for that kernel, whose time goes to loads
 * that depend on each other, so all that can be is loaded at its start.
 */
struct routing {
	u32 keys[GB_THREADS] __attribute__((aligned(16)));
	u32 offers[GB_THREADS];
	struct gb_history histories[GB_MAX_IDS];
	u32 ids[GB_MAX_IDS], wanted[GB_MAX_IDS], slots[GB_MAX_IDS]; /* a slot plus one, or 0 */
	u32 missing[GB_MAX_IDS];
	struct gb_job jobs[GB_MAX_IDS];
	struct gb_spare spares[GB_MAX_SPARES];
	u32 count, misses;
};

GB_DEVICE u32 id_position(struct gb_route p, u32 i)
{
	return i / p.per_token * p.ids_stride + i % p.per_token;
}

/* A wild id has no right result in place either; it must not damage the table. */
GB_DEVICE void list_ids(struct gb_route p, struct routing *r)
{
	gb_for_each_item(i, p.count) {
		r->ids[i] = p.ids[id_position(p, i)];
		r->wanted[i] = p.first + (u32)gb_smaller(r->ids[i], p.experts - 1);
	}
}

/* Returns how many. The host promises a slot for each id, but not for each expert with columns. */
GB_DEVICE u32 list_columns(struct gb_route p, struct routing *r)
{
	u32 room = (u32)gb_smaller(p.table.head->slots - p.table.head->spares, GB_MAX_IDS);

	gb_for_each_item(e, p.experts) {
		u32 i = p.columns[e] ? gb_fetch_inc(&r->count) : room;

		if (i < room)
			r->wanted[i] = p.first + e;
	}
	gb_barrier();
	return (u32)gb_smaller(r->count, room);
}

/* Gives the slot that it has the highest claim, so that it is not evicted, or lists it, once. */
GB_DEVICE void look_up(struct gb_route p, struct routing *r, u32 i, u32 now)
{
	u32 entry = r->wanted[i], slot = p.table.slot_of[entry], earlier = 0;
	struct gb_history history = p.table.history[entry];

	/* Stored after a barrier, so an id that repeats gets one value, and counts once. */
	r->histories[i] = p.counted ? with_use(history, now) : history;
	r->slots[i] = slot;
	if (slot) {
		p.table.claim[slot - 1] = claim_of(NEEDED, now);
		return;
	}
	while (r->wanted[earlier] != entry)
		earlier++;
	if (earlier == i)
		r->missing[gb_fetch_inc(&r->misses)] = entry;
}

/* Makes job @j of a miss. If it was guessed, it gets that slot, and @victim becomes the spare. */
GB_DEVICE void place(struct gb_route p, struct routing *r, u32 j, u32 victim)
{
	u32 entry = r->missing[j], guessed = GB_MAX_SPARES;
	struct gb_job job = { entry - p.first, victim, 0, p.table.entry_in[victim] };

	evict(p.table, victim);
	GB_UNROLL
	for (u32 s = 0; s < GB_MAX_SPARES; s++)
		guessed = r->spares[s].entry == entry + 1 ? s : guessed;
	if (p.takes_guesses && guessed < GB_MAX_SPARES) {
		job.slot = r->spares[guessed].slot;
		job.done = (u32)gb_smaller(r->spares[guessed].tiles, p.slot_tiles);
		job.evicted = 0;
		set_aside(p.table, victim, guessed);
	}
	assign(p.table, job.slot, entry, claim_of(NEEDED, 0));
	p.table.head->job[j] = r->jobs[j] = job;
}

/* The lane's slot that is worth least. Its key is the higher for that, and unlike any other's. */
GB_DEVICE void offer(struct gb_table t, struct routing *r, u32 lane, u32 slots, u32 now)
{
	u32 least = ~0U, found = 0;

	for (u32 first = lane; first < slots; first += SCANNED * GB_THREADS) {
		struct gb_history claims[SCANNED];

		GB_UNROLL
		for (u32 n = 0; n < SCANNED; n++)
			claims[n] = t.claim[gb_smaller(first + n * GB_THREADS, slots - 1)];
		GB_UNROLL
		for (u32 n = 0; n < SCANNED; n++) {
			u32 slot = first + n * GB_THREADS,
			    bits = gb_bits_of(worth_of(claims[n], now));

			found = slot < slots && bits < least ? slot : found;
			least = slot < slots && bits < least ? bits : least;
		}
	}
	r->keys[lane] = ~(least / GB_THREADS * GB_THREADS + lane);
	r->offers[lane] = found;
}

/*
 * The slots are dealt into lanes, each lane makes an offer, and the best offers are taken. Needed
 * and spare slots rank last, and there are always enough others.
 */
GB_DEVICE void place_misses(struct gb_route p, struct routing *r, u32 slots, u32 now)
{
	gb_for_each_item(lane, GB_THREADS)
		offer(p.table, r, lane, slots, now);
	gb_barrier();
	gb_for_each_item(lane, (u32)gb_smaller(slots, GB_THREADS)) {
		u32 rank = gb_count_above(r->keys, GB_THREADS, r->keys[lane]);

		if (rank < r->misses)
			place(p, r, rank, r->offers[lane]);
	}
	gb_barrier();
}

GB_DEVICE u32 slot_for(struct gb_route p, const struct routing *r, u32 i)
{
	u32 j = 0;

	if (r->slots[i])
		return r->slots[i] - 1;
	while (j + 1 < r->misses && p.first + r->jobs[j].expert != r->wanted[i])
		j++;
	return r->jobs[j].slot;
}

/* Gives the engine's kernel its @i-th id as a slot, and the scales that it will look up by that. */
GB_DEVICE void translate(struct gb_route p, const struct routing *r, u32 i, u32 slot)
{
	u32 id = r->ids[i], expert = r->wanted[i] - p.first;

	/* A negative id tells some engines' kernels to skip it. */
	p.table.head->ids[id_position(p, i)] = (int)id < 0 ? id : slot;
	if (p.scales[0])
		p.table.scales[0][slot] = p.scales[0][expert];
	if (p.scales[1])
		p.table.scales[1][slot] = p.scales[1][expert];
}

/* By one thread. */
GB_DEVICE void count_launch(struct gb_route p, const struct routing *r,
			    struct gb_gpu_counters counters, u32 lookups)
{
	counters.lookups += lookups;
	counters.misses += r->misses;
	counters.fetched_bytes += r->misses * p.slot_bytes;
	for (u32 j = 0; j < r->misses; j++)
		counters.guessed_bytes += gb_smaller(r->jobs[j].done * GB_TILE, p.slot_bytes);
	gb_publish(p.counting, counters);
}

/* Gives each expert in use a slot, translates any ids to those, and lists what must be fetched. */
GB_KERNEL gb_route(struct gb_route p)
{
	GB_SHARED struct routing r;
	struct gb_table t = p.table;
	struct gb_gpu_counters counters = *p.counting.master;
	u32 now = t.head->clock, slots = t.head->slots, count = p.count;

	if (!gb_thread())
		r.count = r.misses = 0;
	/* The last threads, which seldom have an id, so that their loads overlap. */
	gb_for_each_item(i, GB_THREADS)
		if (i >= GB_MAX_IDS)
			r.spares[i - GB_MAX_IDS] = t.head->spare[i - GB_MAX_IDS];
	if (p.ids)
		list_ids(p, &r);
	undo_unfetched(t);
	if (!p.ids)
		count = list_columns(p, &r);
	gb_for_each_item(i, count)
		look_up(p, &r, i, now);
	gb_barrier();
	if (r.misses)
		place_misses(p, &r, slots, now);

	gb_for_each_item(i, count) {
		u32 slot = slot_for(p, &r, i);

		if (p.ids)
			translate(p, &r, i, slot);
		t.history[r.wanted[i]] = r.histories[i];
		t.claim[slot] = r.histories[i].uses > 0 ? r.histories[i] : claim_of(ADMITTED, now);
	}
	if (gb_thread() != gb_threads() - 1)
		return;
	t.head->jobs = t.head->unfetched = r.misses;
	if (p.counted)
		t.head->clock = now + p.tick;
	if (p.counted || r.misses)
		count_launch(p, &r, counters, p.counted ? count : 0);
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
		u32 j = t.claim[slot].uses > 0 ? wanted : gb_fetch_inc(&taken);

		if (j < wanted) {
			struct gb_job job = { t.head->job[j].expert, slot, 0, 0 };

			assign(t, slot, p.first + job.expert,
			       claim_of((float)demand[job.expert] * ADMITTED, t.head->clock));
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
	gb_for_each_item(s, GB_MAX_SPARES)
		p.table.head->spare[s].entry = 0;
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
	gb_for_each_item(spare, GB_MAX_SPARES)
		t.head->spare[spare].entry = 0;
	gb_barrier();
	gb_for_each_item(spare, p.spares)
		set_aside(t, usable + spare, spare);
	if (gb_thread())
		return;
	t.head->slots = p.count;
	t.head->unfetched = 0;
	t.head->spares = p.spares;
}
