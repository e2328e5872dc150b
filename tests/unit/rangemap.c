#include "base/rangemap.h"

#include "common/random.h"
#include "unit/unit.h"

#define SPACE 512

UNIT_CASE(neighbours_do_not_overlap)
{
	struct gb_range a = { 10, 10 }, b = { 20, 1 }, across = { 19, 2 };
	struct gb_rangemap map = { 0 };

	assert_true(gb_rangemap_add(&map, &a) && gb_rangemap_add(&map, &b));
	assert_false(gb_rangemap_add(&map, &across));
	assert_null(gb_rangemap_find(&map, 9, 1));
	assert_ptr_equal(gb_rangemap_find(&map, 19, 1), &a);
	assert_ptr_equal(gb_rangemap_find(&map, 20, 100), &b);
	assert_null(gb_rangemap_find(&map, 15, 0));
	gb_rangemap_remove(&map, &a);
	gb_rangemap_remove(&map, &b);
	assert_null(gb_rangemap_next(&map, 0));
}

UNIT_CASE(the_top_of_the_address_space)
{
	struct gb_range low = { 0, 4 }, top = { UINT64_MAX - 3, 4 };
	struct gb_rangemap map = { 0 };

	assert_true(gb_rangemap_add(&map, &low) && gb_rangemap_add(&map, &top));
	assert_ptr_equal(gb_rangemap_find(&map, UINT64_MAX, 1), &top);
	assert_ptr_equal(gb_rangemap_find(&map, 100, SIZE_MAX), &top);
	assert_ptr_equal(gb_rangemap_next(&map, 0), &low);
	assert_ptr_equal(gb_rangemap_next(&map, 4), &top);
	gb_rangemap_remove(&map, &low);
	gb_rangemap_remove(&map, &top);
}

/* The model: which range holds each address. */
static struct gb_range *owners[SPACE];

static struct gb_range *first_owner(size_t start, size_t size)
{
	for (size_t at = start; at < min_size(start + size, SPACE); at++)
		if (owners[at])
			return owners[at];
	return NULL;
}

static void set_owner(struct gb_range range, struct gb_range *owner)
{
	for (size_t at = range.start; at < range.start + range.size; at++)
		owners[at] = owner;
}

UNIT_CASE(agrees_with_an_array)
{
	static struct gb_range by_start[SPACE];
	struct gb_rangemap map = { 0 };
	uint64_t random = 1;

	for (int step = 0; step < 20000; step++) {
		size_t start = random_below(&random, SPACE - 16);
		size_t size = 1 + random_below(&random, 16);
		struct gb_range *found = gb_rangemap_find(&map, start, size);
		struct gb_range asked = { start, size };

		assert_ptr_equal(gb_rangemap_next(&map, start), first_owner(start, SPACE));
		assert_int_equal(!found, !first_owner(start, size));
		if (!found) {
			by_start[start] = asked;
			assert_true(gb_rangemap_add(&map, &by_start[start]));
			set_owner(asked, &by_start[start]);
			continue;
		}
		assert_true(found->start < start + size && start < found->start + found->size);
		assert_false(gb_rangemap_add(&map, &asked));
		if (!random_below(&random, 3)) {
			gb_rangemap_remove(&map, found);
			set_owner(*found, NULL);
		}
	}
	for (struct gb_range *left; (left = gb_rangemap_next(&map, 0));)
		gb_rangemap_remove(&map, left);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(neighbours_do_not_overlap),
	cmocka_unit_test(the_top_of_the_address_space),
	cmocka_unit_test(agrees_with_an_array),
};

UNIT_MAIN(cases)
