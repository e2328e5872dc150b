/* What the shim adds to a launch that it does not change. `make bench-overhead` runs this. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../tests/accel/step.h"
#include "common/gpu.h"

#define LAUNCHES 500
#define ROUNDS 201
#define ALLOCATIONS 100000

static double now_in_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* The host's time for each launch of a kernel that does nothing. */
static double time_launches(const struct gpu *gpu, typeof(cuLaunchKernel) *launch)
{
	struct gb_pattern nothing = { (u64 *)gpu->verdict, 0, 0, NULL };
	double start = now_in_ns(), end;
	void *params[] = { &nothing };

	for (int i = 0; i < LAUNCHES; i++)
		CU(launch(gpu->fill, 1, 1, 1, 1, 1, 1, 0, gpu->stream, params, NULL));
	end = now_in_ns();
	CU(cuStreamSynchronize(gpu->stream));
	return (end - start) / LAUNCHES;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/* The two are timed in turns, so that a busy host slows both alike. */
static void report(const struct gpu *gpu, const char *conditions)
{
	typeof(cuLaunchKernel) *direct = gpu_unhooked("cuLaunchKernel");
	double added[ROUNDS];

	if (direct == cuLaunchKernel)
		FAIL("the shim is not loaded");
	for (int i = 0; i < ROUNDS; i++) {
		added[i] = time_launches(gpu, cuLaunchKernel);
		added[i] -= time_launches(gpu, direct);
	}
	qsort(added, ROUNDS, sizeof(*added), ascending);
	printf("%6.0f ns  %s\n", added[ROUNDS / 2], conditions);
}

static void measure(const struct gpu *gpu, const char *conditions)
{
	static CUdeviceptr live[ALLOCATIONS];
	char crowded[128];

	report(gpu, conditions);
	for (size_t i = 0; i < ALLOCATIONS; i++)
		live[i] = gpu_alloc(256);
	snprintf(crowded, sizeof(crowded), "the same, and %d live allocations", ALLOCATIONS);
	report(gpu, crowded);
	for (size_t i = 0; i < ALLOCATIONS; i++)
		CU(cuMemFree_v2(live[i]));
}

int main(void)
{
	struct gpu gpu = gpu_open(0);

	printf("Added to each launch, on %s:\n", on_simulator() ? "the simulator" : "GPU 0");
	measure(&gpu, "nothing has spilled");
	step_run(step_new(model_load(MODEL_MOE, 1), (struct step_shape){ .ids = 4 }), NULL, 1);
	measure(&gpu, "a ggml model has spilled, so each launch is examined");
	return 0;
}
