/* The kernels that keep the expert cache's table. */
#include "accel/accel_kernels.h"

/*
 * What a slot's claim has in place of uses; a free slot has 0. An expert that a prompt brought in,
 * but that none of its last tokens used, has so much for each of its columns, and so goes first.
 */
#define ADMITTED 1e-10F
#define SET_ASIDE 1e30F
/* After so many tokens with no use, an expert's earlier uses count half. */
#define FADING 32.0F
/* What a prompt's token counts as. With more, the reply's own uses would be slow to tell. */
#define PROMPT_USE 0.25F
/* To evict what RAM lacks takes the link too. This halves such evictions, for 3% more misses. */
#define ONLY_COPY 2.0F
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

GB_DEVICE void assign(struct gb_table t, u32 slot, u32 entry)
{
	t.entry_in[slot] = entry + 1;
	t.slot_of[entry] = slot + 1;
	t.news[entry].cached = 1;
}

/* For an empty slot. Its claim keeps it from being taken. */
GB_DEVICE void set_aside(struct gb_table t, u32 slot, u32 spare)
{
	t.claim[slot] = claim_of(SET_ASIDE, 0);
	t.head->vacancies.spare[spare].slot = slot;
	t.head->vacancies.spare[spare].entry = 0;
}

GB_DEVICE struct gb_history with_uses(struct gb_history history, float uses, u32 now)
{
	float idle = (float)(now - history.last) / GB_TOKEN;

	return claim_of(history.uses / (1 + idle / FADING) + uses, now);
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
	GB_SHARED struct gb_columns columns;

	gb_for_each_item(e, GB_MAX_EXPERTS)
		columns.all[e] = columns.recent[e] = 0;
	gb_barrier();
	gb_for_each_item(i, p.tokens * p.per_token) {
		u32 token = i / p.per_token, id = p.ids[token * p.ids_stride + i % p.per_token];

		if (id < GB_MAX_EXPERTS)
			gb_fetch_inc(&columns.all[id]);
		if (id < GB_MAX_EXPERTS && p.tokens - token <= GB_RECENT)
			gb_fetch_inc(&columns.recent[id]);
	}
	gb_barrier();
	gb_for_each_item(e, GB_MAX_EXPERTS) {
		p.columns->all[e] = columns.all[e];
		p.columns->recent[e] = columns.recent[e];
	}
}

/* The lane's slot that is worth least. Its key is the higher for that, and unlike any other's. */
GB_DEVICE u32 offer(struct gb_table t, u32 lane, u32 slots, u32 now, u32 *key)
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
	*key = ~(least / GB_THREADS * GB_THREADS + lane);
	return found;
}

/*
 * Ends every change of the table. The slots are dealt into lanes, each lane makes an offer, and the
 * offers are ranked. Spare slots rank last, and can be all that GB_MAX_SPARES lanes have at most.
 */
GB_DEVICE void list_victims(struct gb_table t, u32 slots, u32 spares, u32 now)
{
	GB_SHARED u32 keys[GB_THREADS] __attribute__((aligned(16)));
	GB_SHARED u32 offers[GB_THREADS];
	u32 victims = (u32)gb_smaller(slots - spares, GB_MAX_IDS);

	gb_barrier();
	gb_for_each_item(lane, GB_THREADS)
		offers[lane] = offer(t, lane, slots, now, &keys[lane]);
	gb_barrier();
	gb_for_each_item(lane, GB_THREADS) {
		u32 rank = gb_count_above(keys, GB_THREADS, keys[lane]);

		if (rank < victims)
			t.head->vacancies.victim[rank] = offers[lane];
	}
	if (gb_thread())
		return;
	t.head->vacancies.victims = victims;
	t.head->vacancies.spares = spares;
	t.head->slots = slots;
	t.head->clock = now;
}

/* Returns the bytes that had come on a guess. */
GB_DEVICE u64 enter(const struct gb_commit *p, struct gb_job job)
{
	struct gb_table t = p->table;
	u64 tiles = 0;

	evict(t, job.victim);
	assign(t, job.slot, p->first + job.expert);
	if (job.spare == GB_NO_SPARE)
		return 0;
	for (u32 block = 0; block < GB_SPECULATORS; block++)
		tiles += t.head->vacancies.spare[job.spare].rounds[block];
	set_aside(t, job.victim, job.spare);
	return gb_smaller(tiles * GB_TILE, p->slot_bytes);
}

/* For an expert that gb_admit has brought in. */
GB_DEVICE struct gb_history first_claim(const struct gb_commit *p, u32 expert, u32 now)
{
	struct gb_history history = p->table.history[p->first + expert];

	if (history.uses > 0 && history.last == now)
		return history;
	return claim_of((float)p->columns[expert] * ADMITTED, now);
}

/* By one thread. */
GB_DEVICE void count_launch(const struct gb_commit *p, u32 uses, u32 misses, const u64 *guessed)
{
	u64 bytes = 0;

	if (p->counted)
		gb_add_to(p->counting, lookups, uses);
	if (!misses)
		return;
	for (u32 j = 0; j < misses; j++)
		bytes += guessed[j];
	gb_add_to(p->counting, misses, misses);
	gb_add_to(p->counting, fetched_bytes, misses * p->slot_bytes);
	gb_add_to(p->counting, guessed_bytes, bytes);
}

/* One page stands for the expert. A claim that is not its history, or a multiple, stays. */
GB_DEVICE void favour_only_copies(const struct gb_commit *p)
{
	struct gb_table t = p->table;

	gb_barrier();
	gb_for_each_item(e, p->experts) {
		struct gb_history history = t.history[p->first + e];
		u64 middle = p->addr + e * p->stride + p->stride / 2;
		u32 slot = t.slot_of[p->first + e];

		if (!slot || history.uses <= 0 || t.claim[slot - 1].uses < history.uses)
			continue;
		if (gb_shift_at(p->paging, middle) & GB_UNREADY)
			history.uses *= ONLY_COPY;
		t.claim[slot - 1] = history;
	}
}

/* Enters in the table what gb_route or gb_admit has decided, once the slots have been filled. */
GB_KERNEL gb_commit(struct gb_commit p)
{
	GB_SHARED struct gb_history histories[GB_MAX_IDS];
	GB_SHARED u64 guessed[GB_MAX_EXPERTS];
	struct gb_table t = p.table;
	u32 now = t.head->clock, uses = t.head->uses, jobs = t.head->jobs;
	u32 slots = t.head->slots, spares = t.head->vacancies.spares;

	/* They are stored after a barrier, so an id that repeats counts once. */
	gb_for_each_item(i, uses) {
		struct gb_history history = t.history[t.head->used[i]];

		histories[i] = p.counted ? with_uses(history, 1, now) : history;
	}
	gb_for_each_item(j, jobs) {
		struct gb_job job = t.head->job[j];

		guessed[j] = enter(&p, job);
		if (!uses)
			t.claim[job.slot] = first_claim(&p, job.expert, now);
	}
	gb_barrier();
	gb_for_each_item(i, uses) {
		u32 entry = t.head->used[i], slot = t.slot_of[entry];

		t.history[entry] = histories[i];
		if (slot)
			t.claim[slot - 1] =
				histories[i].uses > 0 ? histories[i] : claim_of(ADMITTED, now);
	}
	if (gb_thread() == gb_threads() - 1 && uses)
		count_launch(&p, uses, jobs, guessed);
	if (p.experts)
		favour_only_copies(&p);
	list_victims(t, slots, spares, p.counted ? now + p.tick : now);
}

GB_DEVICE void tell_foreseen(const struct gb_admit *p)
{
	gb_for_each_item(e, p->next_experts) {
		p->next_news[e].columns = (u8)gb_smaller(p->foreseen[e], 255);
		p->foreseen[e] = 0;
	}
}

/* The reply to a prompt goes on from its last tokens, so their experts are the ones to keep. */
GB_DEVICE void count_recent(struct gb_table t, u32 entry, u32 columns, u32 now)
{
	u32 slot = t.slot_of[entry];

	t.history[entry] = with_uses(t.history[entry], (float)columns * PROMPT_USE, now);
	if (slot)
		t.claim[slot - 1] = t.history[entry];
}

/*
 * Gives free slots to the experts that a large batch uses most, up to the group's quota: then
 * every layer has some to copy, and its compute to hide behind that. A prompt evicts nothing.
 */
GB_KERNEL gb_admit(struct gb_admit p)
{
	GB_SHARED u32 demand[GB_MAX_EXPERTS];
	GB_SHARED u32 held, wanted, taken;
	struct gb_table t = p.table;
	u32 now = t.head->clock + p.tick;

	if (!gb_thread())
		held = wanted = taken = 0;
	tell_foreseen(&p);
	gb_barrier();

	gb_for_each_item(e, p.experts) {
		u32 columns = p.columns->all[e], slot = t.slot_of[p.first + e];

		t.news[p.first + e].columns = (u8)gb_smaller(columns, 255);
		demand[e] = slot ? 0 : columns;
		if (slot)
			gb_fetch_inc(&held);
		if (p.columns->recent[e])
			count_recent(t, p.first + e, p.columns->recent[e], now);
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
			struct gb_job job = { t.head->job[j].expert, slot, GB_NO_SPARE, slot };

			t.head->job[j] = job;
		}
	}
	gb_barrier();

	if (gb_thread())
		return;
	t.head->jobs = (u32)gb_smaller(wanted, taken);
	t.head->uses = 0;
	t.head->clock = now;
}

GB_KERNEL gb_drop(struct gb_edit p)
{
	struct gb_table t = p.table;

	gb_for_each_item(i, p.count)
		if (t.slot_of[p.first + i])
			evict(t, t.slot_of[p.first + i] - 1);
	gb_for_each_item(s, GB_MAX_SPARES)
		t.head->vacancies.spare[s].entry = 0;
	list_victims(t, t.head->slots, t.head->vacancies.spares, t.head->clock);
}

/* The last slots become the spare ones. */
GB_KERNEL gb_resize(struct gb_edit p)
{
	struct gb_table t = p.table;
	u32 usable = p.count - p.spares;

	gb_for_each_item(slot, t.head->slots)
		if (slot >= usable || !t.entry_in[slot])
			evict(t, slot);
	gb_for_each_item(spare, GB_MAX_SPARES)
		t.head->vacancies.spare[spare].entry = 0;
	gb_barrier();
	gb_for_each_item(spare, p.spares)
		set_aside(t, usable + spare, spare);
	list_victims(t, p.count, p.spares, t.head->clock);
}
