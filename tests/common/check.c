#include "common/check.h"

#include <dirent.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define EXIT_SKIP 77

static char **args;
static int arg_count;

void fail_case(const char *file, int line, const char *fmt, ...)
{
	va_list values;

	fprintf(stderr, "%s:%d: ", file, line);
	va_start(values, fmt);
	vfprintf(stderr, fmt, values);
	va_end(values);
	fputc('\n', stderr);
	/* Not exit(): other threads may be running, and a leak report would bury the message. */
	fflush(stdout);
	_exit(EXIT_FAILURE);
}

void skip_case(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	_exit(EXIT_SKIP);
}

const char *case_arg(int index)
{
	if (index >= arg_count)
		FAIL("this case needs at least %d arguments", index + 1);
	return args[index];
}

size_t case_number(int index)
{
	char *end;
	size_t value = strtoull(case_arg(index), &end, 0);

	if (*end || end == case_arg(index))
		FAIL("\"%s\" is not a number", case_arg(index));
	return value;
}

static void *run_and_exit(void *test)
{
	(*(void (**)(void))test)();
	exit(EXIT_SUCCESS);
}

void run_on_test_stack(void (*test)(void))
{
	const char *size = getenv("TEST_STACK");
	pthread_attr_t attr;
	pthread_t thread;

	if (!size) {
		test();
		return;
	}
	CHECK(!pthread_attr_init(&attr) &&
	      !pthread_attr_setstacksize(&attr, strtoul(size, NULL, 10)));
	CHECK(!pthread_create(&thread, &attr, run_and_exit, &test));
	pthread_join(thread, NULL);
}

int run_case(const struct test_case *cases, size_t count, int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < count; i++) {
		if (!strcmp(cases[i].name, argv[1])) {
			args = argv + 2;
			arg_count = argc - 2;
			run_on_test_stack(cases[i].run);
			return EXIT_SUCCESS;
		}
	}
	fprintf(stderr, "usage: %s CASE [ARG...], where CASE is one of\n", argv[0]);
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "  %s\n", cases[i].name);
	return EXIT_USAGE;
}

size_t open_files(void)
{
	DIR *dir = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}
