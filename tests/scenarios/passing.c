/* Failures that pass. Afterwards all must be as if they had never been. */
#include <stdio.h>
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

static const struct test_case cases[] = {
	CASE(refused_again_later),
};

TEST_MAIN(cases)
