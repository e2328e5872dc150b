/* The tree's answers are compared with those of a walk over the pieces. */
#include "policy/ranking.h"

#include "common/random.h"
#include "unit/unit.h"

#define PIECES 60
#define MANY 100000

/* Those that are in the ranking have a size. Their ages are in the order of the array. */
static struct gb_piece pieces[MANY];

static size_t start_by_walk(uint64_t rank, size_t index)
{
	size_t start = 0;

	for (size_t i = 0; i < PIECES; i++)
		if (pieces[i].rank < rank || (pieces[i].rank == rank && i < index))
			start += pieces[i].size;
	return start;
}

static void add_or_remove(struct gb_ranking *ranking, uint64_t *random)
{
	size_t index = random_below(random, PIECES);
	struct gb_piece *piece = &pieces[index];

	if (piece->size) {
		gb_ranking_remove(ranking, piece);
		piece->size = 0;
		return;
	}
	*piece = (struct gb_piece){ .size = 1 + random_below(random, 9),
				    .rank = random_below(random, 8),
				    .age = index / 2,
				    .place = random_below(random, GB_LENDER + 1),
				    .divisible = !random_below(random, 8),
				    .unlendable = !random_below(random, 3) };
	gb_ranking_add(ranking, piece);
}

static void check_piece(const struct gb_ranking *ranking, size_t index)
{
	const struct gb_piece *piece = &pieces[index];
	size_t start = start_by_walk(piece->rank, index);

	assert_int_equal(gb_ranking_start(ranking, piece), start);
	assert_int_equal(gb_ranking_start_of_rank(ranking, piece->rank),
			 start_by_walk(piece->rank, 0));
	for (size_t at = start; at < start + piece->size; at++) {
		bool whole = at > start && !piece->divisible;

		assert_int_equal(gb_ranking_cut_before(ranking, at), whole ? start : at);
		assert_int_equal(gb_ranking_cut_after(ranking, at),
				 whole ? start + piece->size : at);
	}
}

static void check_lendable(const struct gb_ranking *ranking, size_t at)
{
	size_t size = gb_ranking_size(ranking), expected = 0, last;

	for (size_t i = 0; i < PIECES; i++)
		if (!pieces[i].unlendable)
			expected += min_size(sub_floor(at, start_by_walk(pieces[i].rank, i)),
					     pieces[i].size);
	assert_int_equal(gb_ranking_lendable_before(ranking, at), expected);
	last = gb_ranking_after_lendable(ranking, expected);
	assert_in_range(last, min_size(at, size), size);
	assert_int_equal(gb_ranking_lendable_before(ranking, last), expected);
	assert_int_equal(gb_ranking_lendable_before(ranking, last + 1), expected + (last < size));
}

static void check_misplaced(const struct gb_ranking *ranking, size_t from, size_t end,
			    enum gb_place place)
{
	const struct gb_piece *piece;
	size_t expected = 0;

	for (size_t i = 0; i < PIECES; i++) {
		size_t start = start_by_walk(pieces[i].rank, i);

		expected += pieces[i].size && pieces[i].place && pieces[i].place != place &&
			    start >= from && start < end;
	}
	for (size_t last = end; (piece = gb_ranking_misplaced(ranking, from, &end, place));
	     last = end, expected--) {
		assert_true(piece->place && piece->place != place);
		assert_int_equal(end, gb_ranking_start(ranking, piece));
		assert_in_range(end, from, last - 1);
	}
	assert_int_equal(expected, 0);
}

UNIT_CASE(it_agrees_with_a_walk)
{
	struct gb_ranking ranking = { 0 };
	uint64_t random = 1;

	for (int round = 0; round < 2000; round++) {
		size_t size, held[GB_PLACES] = { 0 };

		add_or_remove(&ranking, &random);
		size = start_by_walk(UINT64_MAX, 0);
		assert_int_equal(gb_ranking_size(&ranking), size);
		assert_int_equal(gb_ranking_cut_before(&ranking, size + 5), size);
		assert_int_equal(gb_ranking_cut_after(&ranking, size + 5), size);
		for (size_t i = 0; i < PIECES; i++) {
			held[pieces[i].place] += pieces[i].size;
			if (pieces[i].size)
				check_piece(&ranking, i);
		}
		assert_memory_equal(held, ranking.held, sizeof(held));
		check_lendable(&ranking, random_below(&random, size + 2));
		check_misplaced(&ranking, random_below(&random, size / 2 + 1),
				random_below(&random, size + 2),
				GB_VRAM + random_below(&random, 3));
	}
}

static size_t depth_of(const struct gb_piece *tree)
{
	return tree ? 1 + max_size(depth_of(tree->hotter), depth_of(tree->colder)) : 0;
}

/* That is how a program allocates, and it would make a list of a plain tree. */
UNIT_CASE(pieces_that_come_in_order_leave_it_shallow)
{
	struct gb_ranking ranking = { 0 };

	for (size_t i = 0; i < MANY; i++) {
		pieces[i] = (struct gb_piece){ .size = 1, .age = i };
		gb_ranking_add(&ranking, &pieces[i]);
	}
	assert_in_range(depth_of(ranking.root), 17, 80);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(it_agrees_with_a_walk),
	cmocka_unit_test(pieces_that_come_in_order_leave_it_shallow),
};

UNIT_MAIN(cases)
