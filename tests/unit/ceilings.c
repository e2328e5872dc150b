#include "host/ceilings.h"

#include <string.h>
#include <sys/resource.h>

#include "unit/unit.h"

/* The simulator cannot show this limit, because its own memory is in files. */
UNIT_CASE(a_file_size_limit_is_named_only_if_a_piece_passes_it)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
	limit.rlim_cur = 4 * MiB;
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
	assert_null(gb_ceiling_reached(64 * MiB, 4 * MiB));
	assert_non_null(strstr(gb_ceiling_reached(64 * MiB, 8 * MiB), "ulimit -f"));
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_file_size_limit_is_named_only_if_a_piece_passes_it),
};

UNIT_MAIN(cases)
