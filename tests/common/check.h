/*
 * Checks and main() for the scenario programs. `PROGRAM CASE [ARG...]` runs one case, which
 * passes by returning. A failed check says where on stderr and exits 1; skip_case() exits 77.
 *
 *	static const struct test_case cases[] = { CASE(fits), CASE(spills) };
 *	TEST_MAIN(cases)
 */
#ifndef GB_CHECK_H
#define GB_CHECK_H

#include "common/cuda_extra.h"

struct test_case {
	const char *name;
	void (*run)(void);
};

/* clang-format off */
#define CASE(function) { #function, function }
/* clang-format on */

#define TEST_MAIN(cases)                                               \
	int main(int argc, char **argv)                                \
	{                                                              \
		return run_case(cases, ARRAY_SIZE(cases), argc, argv); \
	}

int run_case(const struct test_case *cases, size_t count, int argc, char **argv);

/* Calls @test. If TEST_STACK is set, a thread with a stack of so many bytes does, and exits. */
void run_on_test_stack(void (*test)(void));

/* The arguments after the case's name, from 0. A missing or malformed one fails the case. */
const char *case_arg(int index);
size_t case_number(int index);

/* To compare with an earlier count. */
size_t open_files(void);

__attribute__((noreturn)) void skip_case(const char *reason);
__attribute__((noreturn)) void fail_case(const char *file, int line, const char *fmt, ...)
	GB_PRINTF(3, 4);

#define FAIL(...) fail_case(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_OP(left, op, right)                                                            \
	do {                                                                                 \
		long long left_ = (long long)(left), right_ = (long long)(right);            \
                                                                                             \
		if (!(left_ op right_))                                                      \
			FAIL("%s is %lld, expected " #op " %s (%lld)", #left, left_, #right, \
			     right_);                                                        \
	} while (0)

#define CHECK_EQ(left, right) CHECK_OP(left, ==, right)
#define CHECK_LE(left, right) CHECK_OP(left, <=, right)
#define CHECK_GE(left, right) CHECK_OP(left, >=, right)

/* A driver call that must succeed. */
#define CU(call) CHECK_EQ(call, CUDA_SUCCESS)

#endif
