/* cmocka, and what the unit programs share. `PROGRAM [PATTERN]` runs the cases that match. */
#ifndef GB_UNIT_H
#define GB_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"

#define UNIT_CASE(name) static void name(void **state __attribute__((unused)))

#define UNIT_MAIN(cases)                                          \
	int main(int argc, char **argv)                           \
	{                                                         \
		if (argc > 1)                                     \
			cmocka_set_test_filter(argv[1]);          \
		return cmocka_run_group_tests(cases, NULL, NULL); \
	}

#endif
