/*
 * The kernels that fill the expert cache's slots. None of them changes the table: gb_commit enters
 * their work afterwards. So the blocks of gb_route can each decide alike with no word between them,
 * and one kernel is all that a layer waits for.
 */
#include "accel/tiles.h"

#define VACANCY_WORDS (sizeof(struct gb_vacancies) / sizeof(gb_words))
/* So many tiles of a guess are looked up in the pager's table at a time. */
#define LOOKED_UP 32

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

/* gb_speculate may still be writing what a spare lacks, with the same bytes. */
GB_DEVICE u32 lacks_tile(struct gb_job job, const struct gb_spare *spares, u32 tile)
{
	return job.spare == GB_NO_SPARE || !gb_has_tile(&spares[job.spare], tile);
}

/* The blocks take tiles in turn, and carry on from one job to the next. */
GB_DEVICE void fill_slots(const struct gb_filling *group, const struct gb_job *jobs, u32 count,
			  const struct gb_spare *spares)
{
	struct gb_paging unpaged = { 0, 0 };
	u32 tile = gb_block();

	for (u32 j = 0; j < count; j++) {
		struct gb_job job = jobs[j];

		for (; tile < group->slot_tiles; tile += gb_blocks()) {
			struct slot_tile found = find_tile(group, job.expert, job.slot, tile);

			if (lacks_tile(job, spares, tile))
				gb_copy_tile(found.whole, unpaged, found.tile);
		}
		tile -= group->slot_tiles;
	}
}

/* What the threads of a block of gb_route share. Slots are stored plus one, and 0 is none. */
struct routing {
	struct gb_vacancies vacancies;
	u32 slot_of[GB_MAX_EXPERTS];
	u32 ids[GB_MAX_IDS], experts[GB_MAX_IDS];
	u32 misses[GB_MAX_IDS]; /* whether the id is the first to name an uncached expert */
	u32 needed[GB_MAX_IDS]; /* whether the victim of that rank holds one of the ids */
	struct gb_job jobs[GB_MAX_IDS];
	u32 missed, placed;
};

GB_DEVICE u32 id_position(const struct gb_route *p, u32 i)
{
	return i / p->per_token * p->ids_stride + i % p->per_token;
}

/* No load depends on another, and a thread makes all of its own before it waits for one. */
GB_DEVICE void load(const struct gb_route *p, struct routing *r)
{
	const gb_words *vacancies = (const gb_words *)&p->group.head->vacancies;
	u32 last = p->group.experts - 1;

	gb_for_each_item(i, GB_THREADS) {
		u32 id = p->ids[id_position(p, (u32)gb_smaller(i, p->count - 1))];
		u32 slot = p->slot_of[gb_smaller(i, last)];
		gb_words words = vacancies[gb_smaller(i, VACANCY_WORDS - 1)];

		r->slot_of[i] = slot;
		if (i < VACANCY_WORDS)
			((gb_words *)&r->vacancies)[i] = words;
		if (i >= p->count)
			continue;
		r->ids[i] = id;
		/* A wild id has no right result in place either; it must not damage the table. */
		r->experts[i] = (u32)gb_smaller(id, last);
	}
	gb_for_each_item(e, last < GB_THREADS ? 0 : last + 1 - GB_THREADS)
		r->slot_of[GB_THREADS + e] = p->slot_of[GB_THREADS + e];
}

GB_DEVICE void survey(const struct gb_route *p, struct routing *r, u32 i)
{
	u32 expert = r->experts[i], victim = r->vacancies.victim[i] + 1, named = 0, needed = 0;

	GB_UNROLL_BY(4)
	for (u32 other = 0; other < p->count; other++) {
		named |= other < i && r->experts[other] == expert;
		needed |= r->slot_of[r->experts[other]] == victim;
	}
	r->misses[i] = !named && !r->slot_of[expert];
	r->needed[i] = needed || i >= r->vacancies.victims;
}

/*
 * The misses take the victims in order. Each id can keep one victim or take one, so the first as
 * many as there are ids will do. They run out only where the host has promised nothing.
 */
GB_DEVICE void place(const struct gb_route *p, struct routing *r, u32 i)
{
	struct gb_job job = { .expert = r->experts[i], .spare = GB_NO_SPARE };
	u32 j = 0, seen = 0, entry = p->group.first + job.expert + 1;

	GB_UNROLL_BY(4)
	for (u32 other = 0; other < i; other++)
		j += r->misses[other];
	GB_UNROLL_BY(4)
	for (u32 rank = 0; rank < p->count; rank++) {
		job.victim = !r->needed[rank] && seen == j ? r->vacancies.victim[rank] : job.victim;
		seen += !r->needed[rank];
	}
	if (seen <= j)
		return;
	GB_UNROLL
	for (u32 s = 0; s < GB_MAX_SPARES; s++)
		job.spare =
			p->takes_guesses && r->vacancies.spare[s].entry == entry ? s : job.spare;
	job.slot = job.spare == GB_NO_SPARE ? job.victim : r->vacancies.spare[job.spare].slot;
	r->jobs[j] = job;
	r->slot_of[job.expert] = job.slot + 1;
	gb_fetch_inc(&r->placed);
}

/* Gives the engine's kernel its @i-th id as a slot, and the scales that it will look up by that. */
GB_DEVICE void translate(const struct gb_route *p, const struct routing *r, u32 i)
{
	u32 id = r->ids[i], expert = r->experts[i], slot = r->slot_of[expert] - 1;

	/* A negative id tells some engines' kernels to skip it. */
	p->group.head->ids[id_position(p, i)] = (int)id < 0 ? id : slot;
	GB_UNROLL
	for (u32 s = 0; s < GB_SCALES; s++)
		if (p->scales[s])
			p->slot_scales[s][slot] = p->scales[s][expert];
}

/* By one block. */
GB_DEVICE void report(const struct gb_route *p, const struct routing *r)
{
	struct gb_table_head *head = p->group.head;

	gb_for_each_item(i, p->count) {
		if (p->translates)
			translate(p, r, i);
		head->used[i] = p->group.first + r->experts[i];
		if (i < r->placed)
			head->job[i] = r->jobs[i];
	}
	if (gb_thread())
		return;
	head->uses = p->count;
	head->jobs = r->placed;
}

/* Halts the guesses, gives each expert in use a slot, and fetches what those lack. */
GB_KERNEL gb_route(struct gb_route arguments)
{
	GB_SHARED struct routing r;
	const struct gb_route *p = &arguments;

	if (!gb_block() && !gb_thread())
		p->forecast->owner = p->owner;
	if (!gb_thread())
		r.missed = r.placed = 0;
	load(p, &r);
	gb_barrier();
	gb_for_each_item(i, p->count)
		if (!r.slot_of[r.experts[i]])
			r.missed = 1;
	gb_barrier();
	if (r.missed) {
		gb_for_each_item(i, p->count)
			survey(p, &r, i);
		gb_barrier();
		gb_for_each_item(i, p->count)
			if (r.misses[i])
				place(p, &r, i);
		gb_barrier();
	}
	if (!gb_block())
		report(p, &r);
	fill_slots(&p->group, r.jobs, r.placed, r.vacancies.spare);
}

/* Carries out the jobs of gb_admit. */
GB_KERNEL gb_fetch(struct gb_filling p)
{
	fill_slots(&p, p.head->job, p.head->jobs, p.head->vacancies.spare);
}

/* Copies what the tile holds now to the pages that lie wholly within the expert at @home. */
GB_DEVICE void return_tile(struct slot_tile found, u64 home, struct gb_paging paging)
{
	u64 first = (home + GB_PAGE - 1) / GB_PAGE * GB_PAGE, start = home + found.tile * GB_TILE;
	u64 end = gb_smaller(start + GB_TILE, (home + found.whole.size) / GB_PAGE * GB_PAGE);

	for (u64 at = start < first ? first : start, part; at < end; at += part) {
		part = gb_smaller(end - at, GB_PAGE - at % GB_PAGE);
		gb_copy_bytes((u8 *)gb_copy_in_ram(paging, at), found.whole.dst + (at - home),
			      (u32)part);
	}
}

/* Sends a tile of the victim of the @j-th job to RAM, if that wants it. */
GB_DEVICE void evict_tile(const struct gb_exchange *p, u32 j, u32 victim, u32 tile)
{
	struct slot_tile found = find_tile(&p->group, 0, victim, tile);
	u64 home = p->entry_in[victim] ? p->errand->homes[j][found.member] : 0;

	if (home)
		return_tile(found, home, p->group.paging);
}

/* Without jobs there may have been no request, and the receipt would be for an earlier one. */
GB_DEVICE void leave_receipt(const struct gb_exchange *p)
{
	if (p->receipt && p->group.head->jobs && !gb_block() && !gb_thread())
		*p->receipt = 1;
}

/* The blocks are not in step, so some send while others fetch. */
GB_KERNEL gb_exchange(struct gb_exchange p)
{
	const struct gb_table_head *head = p.group.head;
	u32 jobs = head->jobs, tile = gb_block();

	for (u32 j = 0; j < jobs; j++) {
		struct gb_job job = head->job[j];

		for (; tile < p.group.slot_tiles; tile += gb_blocks()) {
			struct slot_tile found = find_tile(&p.group, job.expert, job.slot, tile);

			if (job.spare == GB_NO_SPARE)
				evict_tile(&p, j, job.victim, tile);
			/* The two copies may share the tile out differently among the threads. */
			gb_barrier();
			if (lacks_tile(job, head->vacancies.spare, tile))
				gb_copy_tile(found.whole, p.group.paging, found.tile);
		}
		tile -= p.group.slot_tiles;
	}
	leave_receipt(&p);
}

GB_KERNEL gb_return(struct gb_exchange p)
{
	const struct gb_table_head *head = p.group.head;

	for (u32 j = 0; j < head->jobs; j++)
		if (head->job[j].spare != GB_NO_SPARE)
			for (u32 tile = gb_block(); tile < p.group.slot_tiles; tile += gb_blocks())
				evict_tile(&p, j, head->job[j].victim, tile);
	leave_receipt(&p);
}

/* The table is across the link, so a block loads what it needs for its next tiles at once. */
GB_DEVICE void look_up_tiles(const struct gb_filling *group, u32 expert, u32 round,
			     struct gb_shifts *shifts)
{
	gb_for_each_item(i, LOOKED_UP) {
		u32 tile = (round + i) * GB_SPECULATORS + gb_block();
		struct slot_tile found = find_tile(group, expert, 0, tile);

		if (tile < group->slot_tiles)
			shifts[i] = gb_shifts_of(found.whole, group->paging, found.tile);
	}
}

/* Copies this block's tiles of a guess, as far as they are in RAM. Returns 0 if it was halted. */
GB_DEVICE u32 fill_spare(const struct gb_speculate *p, const struct gb_filling *group,
			 struct gb_spare *spare)
{
	GB_SHARED struct gb_shifts looked_up[LOOKED_UP];
	GB_SHARED u32 halted;
	const volatile u64 *owner = &p->forecast->owner;
	volatile u32 *rounds = &spare->rounds[gb_block()];
	u32 expert = spare->entry - 1 - group->first, slot = spare->slot, round = *rounds;

	for (u32 tile, n = 0; (tile = round * GB_SPECULATORS + gb_block()) < group->slot_tiles;
	     n = (n + 1) % LOOKED_UP) {
		struct slot_tile found = find_tile(group, expert, slot, tile);
		struct gb_shifts shifts = { 0, 0 };
		u32 ready;

		if (group->paging.shift && !n)
			look_up_tiles(group, expert, round, looked_up);
		if (!gb_thread())
			halted = *owner != p->owner;
		gb_barrier();
		if (halted)
			return 0;
		if (group->paging.shift)
			shifts = looked_up[n];
		ready = !((shifts.first | shifts.last) & GB_UNREADY);
		if (ready)
			gb_copy_shifted(found.whole, shifts, found.tile);
		gb_barrier();
		if (!ready)
			break;
		round++;
		if (gb_thread() == gb_threads() - 1) {
			gb_fence();
			*rounds = round;
		}
	}
	return 1;
}

/* Copies the guesses in their order, until it is halted or they are complete. */
GB_KERNEL gb_speculate(struct gb_speculate p)
{
	u32 count = p.forecast->count;

	for (u32 g = 0; g < count; g++) {
		struct gb_guess guess = p.forecast->guess[g];

		GB_UNROLL
		for (u32 ahead = 0; ahead < GB_AHEAD; ahead++)
			if (ahead == guess.ahead &&
			    !fill_spare(&p, &p.ahead[ahead],
					&p.ahead[ahead].head->vacancies.spare[guess.spare]))
				return;
	}
}
