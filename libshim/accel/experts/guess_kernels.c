/* The kernels that guess the experts of the layers ahead, from the input of this one's router. */
#include "accel/accel_kernels.h"

#define EXPERT_BITS 10

typedef float floats __attribute__((vector_size(16), may_alias));

/* Only the first thread gets it. */
GB_DEVICE float product(const floats *a, const floats *b, u32 width)
{
	GB_SHARED float sums[GB_THREADS];
	floats four = { 0, 0, 0, 0 };
	float sum;

	/* Two at a time, so that their loads are in flight together. */
	gb_for_each_item(i, (width + 1) / 2) {
		u32 other = width - 1 - i;
		floats more = a[other] * b[other];

		four += a[i] * b[i] + more * (other != i ? 1.0F : 0.0F);
	}
	sum = four[0] + four[1] + four[2] + four[3];
	sums[gb_thread()] = sum;
	for (u32 half = gb_threads() / 2; half; half /= 2) {
		gb_barrier();
		if (gb_thread() < half) {
			sum += sums[gb_thread() + half];
			sums[gb_thread()] = sum;
		}
	}
	gb_barrier();
	return sum;
}

/* To within 0.001. The exponential is a power, because the dialect has no library. */
GB_DEVICE float sigmoid(float x)
{
	float size = x < 0 ? -x : x, decay = 1 / (1 + size / 256);

	for (u32 i = 0; i < 8; i++)
		decay *= decay;
	return (x < 0 ? decay : 1) / (1 + decay);
}

GB_KERNEL gb_score(struct gb_score p)
{
	struct gb_router next = p.ahead[0], after = p.ahead[1];
	u32 ahead = gb_block() >= next.experts, expert = gb_block() - (ahead ? next.experts : 0);
	const floats *rows = (const floats *)(ahead ? after.rows : next.rows);
	const float *biases = ahead ? after.bias : next.bias;
	float best = 0, bias = biases ? biases[expert] : 0;

	for (u64 token = 0; token < p.tokens; token++) {
		float score = product(rows + (u64)expert * p.width,
				      (const floats *)p.input + token * p.width, p.width);

		best = token && best > score ? best : score;
	}
	if (ahead ? after.sigmoid : next.sigmoid)
		best = sigmoid(best);
	if (!gb_thread())
		p.forecast->scores[ahead][expert] = best + bias;
}

/* Higher for a higher score, and unlike any other expert's, even if it is not a number. */
GB_DEVICE u32 key_of_score(float score, u32 expert)
{
	u32 bits = gb_bits_of(score);

	return (bits >> 31 ? ~bits : bits | 1U << 31) >> EXPERT_BITS << EXPERT_BITS | expert;
}

/* Each row is read once for all of the block's tokens, the last of which may repeat. */
GB_DEVICE void key_tokens(const struct gb_foresee *p, u32 first, u32 expert,
			  u32 keys[][GB_MAX_EXPERTS])
{
	const floats *row = (const floats *)p->router.rows + (u64)expert * p->width;
	float bias = p->router.bias ? p->router.bias[expert] : 0;
	const floats *inputs[GB_FORESEEN];
	floats sums[GB_FORESEEN] = { { 0 } };

	GB_UNROLL
	for (u32 t = 0; t < GB_FORESEEN; t++)
		inputs[t] =
			(const floats *)p->input + gb_smaller(first + t, p->tokens - 1) * p->width;
	GB_UNROLL_BY(4)
	for (u32 i = 0; i < p->width; i++) {
		floats four = row[i];

		GB_UNROLL
		for (u32 t = 0; t < GB_FORESEEN; t++)
			sums[t] += four * inputs[t][i];
	}
	GB_UNROLL
	for (u32 t = 0; t < GB_FORESEEN; t++) {
		float score = sums[t][0] + sums[t][1] + sums[t][2] + sums[t][3];

		keys[t][expert] =
			key_of_score((p->router.sigmoid ? sigmoid(score) : score) + bias, expert);
	}
}

GB_KERNEL gb_foresee(struct gb_foresee p)
{
	GB_SHARED u32 keys[GB_FORESEEN][GB_MAX_EXPERTS] __attribute__((aligned(16)));
	u32 first = gb_block() * GB_FORESEEN, experts = p.router.experts;
	u32 tokens = (u32)gb_smaller(p.tokens - first, GB_FORESEEN);

	gb_for_each_item(e, experts)
		key_tokens(&p, first, e, keys);
	gb_for_each_item(i, -experts % 4 * GB_FORESEEN)
		keys[i % GB_FORESEEN][experts + i / GB_FORESEEN] = 0;
	gb_barrier();
	gb_for_each_item(e, experts)
		for (u32 t = 0; t < tokens; t++)
			if (gb_count_above(keys[t], experts, keys[t][e]) < p.per_token)
				gb_fetch_inc(&p.columns[e]);
}

/* The two layers' experts take turns in order of score, and the nearer layer starts two ahead. */
#define POSITION(ahead, rank) (2 * (rank) + 3 * (ahead))
#define POSITIONS 128

struct candidate {
	u32 ahead, entry, spare;
};

/* What the threads share. Layers of one bank have one row of @held and of @kept between them. */
struct choosing {
	u32 keys[GB_AHEAD][GB_MAX_EXPERTS] __attribute__((aligned(16)));
	u32 entries[POSITIONS]; /* plus one; 0 for a cached one */
	u8 missing[GB_AHEAD][GB_MAX_EXPERTS];
	u32 held[GB_AHEAD][GB_MAX_SPARES]; /* each spare's entry */
	u8 kept[GB_AHEAD][GB_MAX_SPARES];
	struct candidate list[GB_MAX_SPARES];
	u32 count;
};

GB_DEVICE u32 row_of(const struct gb_choose *p, u32 ahead)
{
	return ahead && p->ahead[1].head != p->ahead[0].head;
}

GB_DEVICE void load_prospect(const struct gb_choose *p, struct choosing *c, u32 ahead)
{
	struct gb_prospect layer = p->ahead[ahead];

	gb_for_each_item(e, (layer.experts + 3) / 4 * 4) {
		u32 real = e < layer.experts;

		c->keys[ahead][e] = real ? key_of_score(p->forecast->scores[ahead][e], e) : 0;
		c->missing[ahead][e] = real && !layer.slot_of[e];
	}
	gb_for_each_item(s, layer.head ? GB_MAX_SPARES : 0) {
		u32 entry = layer.head->vacancies.spare[s].entry;

		c->held[ahead][s] = entry;
		c->kept[ahead][s] =
			s >= layer.head->vacancies.spares ||
			(layer.head == p->own.head && entry - 1 - p->own.first < p->own.experts);
	}
}

GB_DEVICE void rank_prospect(const struct gb_choose *p, struct choosing *c, u32 ahead)
{
	struct gb_prospect layer = p->ahead[ahead];

	gb_for_each_item(e, layer.experts) {
		u32 rank = c->missing[ahead][e] ? gb_count_above(c->keys[ahead], layer.experts,
								 c->keys[ahead][e]) :
						  layer.depth;

		if (rank < layer.depth && POSITION(ahead, rank) < POSITIONS)
			c->entries[POSITION(ahead, rank)] = layer.first + e + 1;
	}
}

/* Lists the likeliest of the missing experts, each with the spare that holds it, if one does. */
GB_DEVICE void list_candidates(const struct gb_choose *p, struct choosing *c)
{
	gb_for_each_item(at, POSITIONS) {
		struct candidate one = { at % 2, c->entries[at], GB_NO_SPARE };
		u32 row = row_of(p, one.ahead), place = 0;

		GB_UNROLL_BY(4)
		for (u32 before = 0; one.entry && before < at; before++)
			place += c->entries[before] != 0;
		if (!one.entry || place >= GB_MAX_SPARES)
			continue;
		GB_UNROLL
		for (u32 s = 0; s < GB_MAX_SPARES; s++)
			one.spare = c->held[row][s] == one.entry ? s : one.spare;
		if (one.spare != GB_NO_SPARE)
			c->kept[row][one.spare] = 1;
		c->list[place] = one;
		gb_fetch_inc(&c->count);
	}
}

/* The candidates that have no spare take those that nothing keeps, in order. */
GB_DEVICE u32 free_spare_for(const struct gb_choose *p, const struct choosing *c, u32 index)
{
	u32 row = row_of(p, c->list[index].ahead), earlier = 0, found = GB_NO_SPARE, seen = 0;

	for (u32 i = 0; i < index; i++)
		earlier += c->list[i].spare == GB_NO_SPARE && row_of(p, c->list[i].ahead) == row;
	GB_UNROLL
	for (u32 s = 0; s < GB_MAX_SPARES; s++) {
		found = !c->kept[row][s] && seen == earlier ? s : found;
		seen += !c->kept[row][s];
	}
	return found;
}

GB_DEVICE struct gb_guess make_guess(const struct gb_choose *p, const struct choosing *c, u32 index)
{
	struct gb_table_head *head = c->list[index].ahead ? p->ahead[1].head : p->ahead[0].head;
	u32 first = c->list[index].ahead ? p->ahead[1].first : p->ahead[0].first;
	struct gb_guess guess = { c->list[index].ahead, c->list[index].spare,
				  c->list[index].entry - 1 - first };

	if (guess.spare != GB_NO_SPARE)
		return guess;
	guess.spare = free_spare_for(p, c, index);
	if (guess.spare == GB_NO_SPARE) {
		guess.ahead = GB_AHEAD;
		return guess;
	}
	head->vacancies.spare[guess.spare].entry = c->list[index].entry;
	for (u32 block = 0; block < GB_SPECULATORS; block++)
		head->vacancies.spare[guess.spare].rounds[block] = 0;
	return guess;
}

/*
 * A guess keeps the spare that it has, with what has arrived in it. This runs beside the gb_route
 * of its own layer, which takes only spares that hold that layer's experts, so those are left
 * alone. What that layer is about to evict is taken for cached, which costs no more than a guess.
 */
GB_KERNEL gb_choose(struct gb_choose arguments)
{
	GB_SHARED struct choosing c;
	const struct gb_choose *p = &arguments;

	if (!gb_thread())
		c.count = 0;
	gb_for_each_item(at, POSITIONS)
		c.entries[at] = 0;
	GB_UNROLL
	for (u32 ahead = 0; ahead < GB_AHEAD; ahead++)
		load_prospect(p, &c, ahead);
	gb_barrier();
	GB_UNROLL
	for (u32 ahead = 0; ahead < GB_AHEAD; ahead++)
		rank_prospect(p, &c, ahead);
	gb_barrier();
	list_candidates(p, &c);
	gb_barrier();
	gb_for_each_item(i, c.count)
		p->forecast->guess[i] = make_guess(p, &c, i);
	if (!gb_thread())
		p->forecast->count = c.count;
}

GB_KERNEL gb_halt(struct gb_speculate p)
{
	p.forecast->owner = 0;
}
