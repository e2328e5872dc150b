/* Failures that pass. Afterwards all must be as if they had never been. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "scenarios/card.h"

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
			 &(struct rlimit){ out ? 0 : usual.rlim_cur, usual.rlim_max }));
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

static const struct test_case cases[] = {
	CASE(refused_again_later),
	CASE(out_of_descriptors),
	CASE(hold),
};

TEST_MAIN(cases)
