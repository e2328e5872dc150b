/* Failures that pass. Afterwards all must be as if they had never been. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "scenarios/card.h"

/* These are open, so a limit of as many leaves none. */
#define STANDARD_FDS 3

static void refuse(size_t size)
{
	CUdeviceptr addr;

	CHECK_EQ(cuMemAlloc_v2(&addr, size), CUDA_ERROR_OUT_OF_MEMORY);
}

static void refused_again_later(void)
{
	gpu_open(0);
	for (int i = 0; i < 100; i++)
		refuse(GiB);
	usleep(1100000);
	refuse(2 * GiB);
}

static void run_out_of_descriptors(bool out)
{
	static struct rlimit usual;

	if (out)
		CHECK(!getrlimit(RLIMIT_NOFILE, &usual));
	CHECK(!setrlimit(RLIMIT_NOFILE,
			 &(struct rlimit){ out ? STANDARD_FDS : usual.rlim_cur, usual.rlim_max }));
}

/* What a runtime would be given. */
static typeof(&cuMemAlloc_v2) look_up_alloc(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *fn;
	typeof(&cuGetProcAddress_v2) resolve = dlsym(driver, "cuGetProcAddress_v2");

	CU(resolve("cuMemAlloc", &fn, 12000, 0, NULL));
	return fn;
}

/* Takes the step at which there are none. Prints the total that it is told in the end. */
static void out_of_descriptors(void)
{
	const char *when = case_arg(0);
	bool early = !strcmp(when, "lookup"), late = !strcmp(when, "budget");
	typeof(&cuMemAlloc_v2) alloc;
	size_t avail, total;
	CUdeviceptr addr;

	if (early)
		run_out_of_descriptors(true);
	alloc = look_up_alloc();
	if (early)
		run_out_of_descriptors(false);
	gpu_open(0);
	if (late)
		gpu_alloc(KiB);
	if (late || !strcmp(when, "query")) {
		run_out_of_descriptors(true);
		CU(cuMemGetInfo_v2(&avail, &total));
		run_out_of_descriptors(false);
	}
	CU(alloc(&addr, BIG));
	CU(cuMemGetInfo_v2(&avail, &total));
	printf("%zu\n", total);
}

/* For each line of input, prints whether it could allocate. It starts with the first. */
static void hold(void)
{
	CUdeviceptr addr;
	char line[16];

	gpu_open(0);
	while (fgets(line, sizeof(line), stdin)) {
		printf("%d\n", !cuMemAlloc_v2(&addr, case_number(0)));
		CHECK(!fflush(stdout));
	}
}

static size_t first_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];

	CHECK(file && fgets(text, sizeof(text), file) && !fclose(file));
	return strtoull(text, NULL, 10);
}

/* Leaves a few, for the C library. Every other page of one range becomes a mapping of its own. */
static void *use_up_mappings(size_t *size)
{
	size_t most = first_number("/proc/sys/vm/max_map_count"), page = 4 * KiB, at = 0;
	char *range;

	if (most > 2 * MiB)
		skip_case("vm.max_map_count is too large to reach");
	*size = (most + 2) * page;
	range = mmap(NULL, *size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(range != MAP_FAILED);
	while (!mprotect(range + at, page, PROT_READ))
		at += 2 * page;
	CHECK(!munmap(range, 16 * page));
	*size -= 16 * page;
	return range + 16 * page;
}

static void refuse_under(int resource, size_t most)
{
	struct rlimit usual;

	CHECK(!getrlimit(resource, &usual));
	CHECK(!setrlimit(resource, &(struct rlimit){ most, usual.rlim_max }));
	refuse(BIG / 2);
	CHECK(!setrlimit(resource, &usual));
}

/* The budgets have room, and a limit of the system's has not, until it is lifted. */
static void at_a_limit(void)
{
	const char *which = case_arg(0);

	gpu_open(0);
	gpu_alloc(BIG);
	if (!strcmp(which, "mappings")) {
		size_t size;
		void *range = use_up_mappings(&size);

		refuse(BIG / 2);
		CHECK(!munmap(range, size));
	} else if (!strcmp(which, "addresses")) {
		refuse_under(RLIMIT_AS, first_number("/proc/self/statm") * 4 * KiB + HOT);
	} else {
		refuse_under(RLIMIT_NOFILE, STANDARD_FDS);
	}
	gpu_alloc(BIG / 2);
}

static const struct test_case cases[] = {
	CASE(refused_again_later),
	CASE(out_of_descriptors),
	CASE(hold),
	CASE(at_a_limit),
};

TEST_MAIN(cases)
