#include "policy/place.h"

#include "common/random.h"
#include "unit/unit.h"

#define MAX_PIECES 40

/* As a struct gb_cut, but it counts the pieces that are resident. */
struct plan {
	bool fits;
	size_t resident, spare;
};

/* @pieces are in order of rank. */
static struct plan place(struct gb_piece *pieces, size_t count, const struct gb_limits *limits)
{
	struct gb_ranking ranking = { 0 };
	size_t resident = 0, bytes = 0;
	struct gb_cut cut;

	for (size_t i = 0; i < count; i++)
		gb_ranking_add(&ranking, &pieces[i]);
	cut = gb_cut_ranking(&ranking, limits);
	while (resident < count && bytes < cut.resident)
		bytes += pieces[resident++].size;
	assert_int_equal(bytes, cut.resident);
	return (struct plan){ cut.fits, resident, cut.spare };
}

/* Pieces of size 10: scratch, then 4 of weights, then 5 of experts. */
static struct plan place_model(struct gb_limits limits)
{
	struct gb_piece pieces[10];

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		pieces[i] = (struct gb_piece){
			.size = 10,
			.rank = gb_rank(i < 5 ? GB_HEAT_WEIGHTS : GB_HEAT_EXPERTS, (uint32_t)i)
		};
	pieces[0].rank = gb_rank(GB_HEAT_SCRATCH, 0);
	return place(pieces, ARRAY_SIZE(pieces), &limits);
}

static void expect(struct plan plan, size_t resident, size_t spare)
{
	assert_true(plan.fits);
	assert_int_equal(plan.resident, resident);
	assert_int_equal(plan.spare, spare);
}

UNIT_CASE(what_fits_pays_nothing_for_buffers)
{
	struct gb_limits limits = {
		.vram = 100, .ram = 100, .dense_buffers = 20, .expert_buffers = 20, .cache = true
	};

	expect(place_model(limits), 10, 0);
	expect(place(NULL, 0, &limits), 0, 100);
}

UNIT_CASE(buffers_are_for_what_spills)
{
	struct gb_limits limits = { .ram = 100, .dense_buffers = 20, .expert_buffers = 10 };

	limits.vram = 95;
	expect(place_model(limits), 8, 15);
	limits.vram = 60;
	expect(place_model(limits), 5, 10);
	limits.vram = 59;
	expect(place_model(limits), 2, 39);
}

UNIT_CASE(a_cache_replaces_all_resident_experts)
{
	expect(place_model((struct gb_limits){ .vram = 95, .ram = 100, .cache = true }), 5, 45);
}

UNIT_CASE(short_ram_shrinks_the_cache)
{
	expect(place_model((struct gb_limits){ .vram = 95, .ram = 35, .cache = true }), 7, 25);
}

UNIT_CASE(the_overdraft_is_the_last_resort)
{
	expect(place_model((struct gb_limits){ .vram = 60, .overdraft = 10, .ram = 40 }), 6, 0);
	expect(place_model((struct gb_limits){ .vram = 60, .overdraft = 10, .ram = 30 }), 7, 0);
	assert_false(place_model((struct gb_limits){ .vram = 60, .overdraft = 9, .ram = 30 }).fits);
}

struct problem {
	struct gb_piece pieces[MAX_PIECES];
	size_t count;
	size_t first[MAX_PIECES + 1]; /* the size of that many of the hottest */
	struct gb_limits limits;
};

static struct problem random_problem(uint64_t *random)
{
	struct problem p = { .count = random_below(random, MAX_PIECES + 1) };
	enum gb_heat heat = GB_HEAT_SCRATCH;

	for (size_t i = 0; i < p.count; i++) {
		heat += heat < GB_HEAT_KV_TAIL && !random_below(random, 4);
		p.pieces[i].size = 1 + random_below(random, 16);
		p.pieces[i].rank = gb_rank(heat, (uint32_t)i);
		p.first[i + 1] = p.first[i] + p.pieces[i].size;
	}
	p.limits.vram = random_below(random, 300);
	p.limits.overdraft = random_below(random, 20);
	p.limits.ram = random_below(random, 300);
	p.limits.dense_buffers = random_below(random, 30);
	p.limits.expert_buffers = random_below(random, 30);
	p.limits.cache = random_below(random, 2);
	return p;
}

static bool some_cut_fits(const struct problem *p)
{
	for (size_t cut = 0; cut <= p->count; cut++)
		if (p->first[cut] <= p->limits.vram + p->limits.overdraft &&
		    p->first[p->count] - p->first[cut] <= p->limits.ram)
			return true;
	return false;
}

UNIT_CASE(plans_keep_the_limits_and_fit_whenever_any_would)
{
	uint64_t random = 1;
	size_t fitted = 0;

	for (int round = 0; round < 20000; round++) {
		struct problem p = random_problem(&random);
		struct plan plan = place(p.pieces, p.count, &p.limits);
		size_t vram = p.first[plan.resident], total = p.first[p.count];

		assert_int_equal(plan.fits, some_cut_fits(&p));
		assert_true(total - vram <= p.limits.ram);
		assert_int_equal(plan.spare, sub_floor(p.limits.vram, vram));
		if (total <= p.limits.vram)
			assert_int_equal(plan.resident, p.count);
		if (plan.fits && vram > p.limits.vram)
			assert_true(total - p.first[plan.resident - 1] > p.limits.ram);
		fitted += plan.fits;
	}
	assert_in_range(fitted, 2000, 18000);
}

UNIT_CASE(without_the_fast_path_no_vram_is_wasted)
{
	uint64_t random = 2;

	for (int round = 0; round < 20000; round++) {
		struct problem p = random_problem(&random);
		struct gb_limits limits = { .vram = p.limits.vram, .ram = p.limits.ram };
		struct plan plan = place(p.pieces, p.count, &limits);

		if (plan.resident < p.count)
			assert_true(plan.spare < p.pieces[plan.resident].size);
	}
}

UNIT_CASE(more_vram_never_spills_more)
{
	uint64_t random = 3;

	for (int round = 0; round < 20000; round++) {
		struct problem p = random_problem(&random);
		size_t before = place(p.pieces, p.count, &p.limits).resident;

		p.limits.vram += random_below(&random, 50);
		assert_true(place(p.pieces, p.count, &p.limits).resident >= before);
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(what_fits_pays_nothing_for_buffers),
	cmocka_unit_test(buffers_are_for_what_spills),
	cmocka_unit_test(a_cache_replaces_all_resident_experts),
	cmocka_unit_test(short_ram_shrinks_the_cache),
	cmocka_unit_test(the_overdraft_is_the_last_resort),
	cmocka_unit_test(plans_keep_the_limits_and_fit_whenever_any_would),
	cmocka_unit_test(without_the_fast_path_no_vram_is_wasted),
	cmocka_unit_test(more_vram_never_spills_more),
};

UNIT_MAIN(cases)
