/* The kernels that guess a layer's experts from the input of the router before it. */
#include "accel/accel_kernels.h"

/* Only the first thread gets it. */
GB_DEVICE float product(const float *a, const float *b, u32 width)
{
	GB_SHARED float sums[GB_THREADS];
	float sum = 0;

	gb_for_each_item(i, width)
		sum += a[i] * b[i];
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

GB_KERNEL gb_score(struct gb_score p)
{
	float best = 0;

	if (!gb_block() && !gb_thread())
		p.forecast->halt = 1;
	if (!p.router)
		return;
	for (u64 token = 0; token < p.tokens; token++) {
		float score = product(p.router + (u64)gb_block() * p.width,
				      p.input + token * p.width, p.width);

		best = token && best > score ? best : score;
	}
	if (!gb_thread())
		p.forecast->scores[gb_block()] = best;
}

/* Higher for a higher score, and unlike any other expert's, even if it is not a number. */
GB_DEVICE u64 key_of(float score, u32 expert)
{
	u32 bits;

	__builtin_memcpy(&bits, &score, sizeof(bits));
	return (u64)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | expert;
}

/* It runs beside the engine's kernels, and so beside changes to the table, which it only reads. */
GB_KERNEL gb_choose(struct gb_choose p)
{
	GB_SHARED u64 keys[GB_MAX_EXPERTS];
	GB_SHARED u8 missing[GB_MAX_EXPERTS];
	GB_SHARED u32 count;
	struct gb_guesses *guesses = &p.table.head->guesses;
	u32 spares = guesses->spares;

	if (!gb_thread())
		count = 0;
	gb_for_each_item(e, p.experts) {
		keys[e] = key_of(p.forecast->scores[e], e);
		missing[e] = !p.table.slot_of[p.first + e];
	}
	gb_barrier();

	gb_for_each_item(e, p.experts) {
		u32 better = 0, place = 0;

		for (u32 other = 0; other < p.experts; other++) {
			better += keys[other] > keys[e];
			place += keys[other] > keys[e] && missing[other];
		}
		if (missing[e] && better < p.depth && place < spares) {
			guesses->entry[place] = p.first + e;
			gb_fetch_inc(&count);
		}
	}
	gb_barrier();

	if (!gb_thread()) {
		guesses->count = count;
		guesses->tiles = 0;
	}
}
