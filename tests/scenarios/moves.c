/* Colder memory makes way for hotter, under the same address and without the program noticing. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "scenarios/card.h"

#define HOT_COUNT 3

struct scene {
	struct gpu gpu;
	CUdeviceptr cold, hot[HOT_COUNT];
	size_t cold_in_ram; /* before the hot allocations */
};

static struct scene set_up(void)
{
	struct scene s = { .gpu = gpu_open(0) };

	s.cold = gpu_alloc(BIG);
	gpu_fill(&s.gpu, s.cold, BIG, 1);
	CU(cuStreamSynchronize(s.gpu.stream));
	s.cold_in_ram = gpu_bytes_in_ram(s.cold, BIG);
	return s;
}

static void allocate_hot(struct scene *s)
{
	for (size_t i = 0; i < HOT_COUNT; i++)
		s->hot[i] = gpu_alloc(HOT);
}

static void check_cold_made_way(const struct scene *s)
{
	for (size_t i = 0; i < HOT_COUNT; i++)
		CHECK_EQ(gpu_bytes_in_ram(s->hot[i], HOT), 0);
	CHECK_EQ(gpu_bytes_in_ram(s->cold, BIG), s->cold_in_ram + HOT_COUNT * HOT);
	check_budgets_were_kept();
}

static void out_and_back(void)
{
	struct scene s = set_up();

	allocate_hot(&s);
	check_cold_made_way(&s);
	for (size_t i = 0; i < HOT_COUNT; i++)
		gpu_fill(&s.gpu, s.hot[i], HOT, 10 + i);
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));

	for (size_t i = 0; i < HOT_COUNT; i++) {
		CHECK(gpu_holds(&s.gpu, s.hot[i], HOT, 10 + i));
		CU(cuMemFree_v2(s.hot[i]));
	}
	/* The shim lets some launches pass first, in case the program wants the memory again. */
	for (int i = 0; i < 32; i++)
		gpu_compare(&s.gpu, s.cold, KiB, 1);
	CHECK_EQ(gpu_bytes_in_ram(s.cold, BIG), s.cold_in_ram);
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
}

static void work_in_flight(void)
{
	/* A GPU starts at once, so it needs enough work to be busy when the move comes. */
	u64 last = on_simulator() ? 3 : 100;
	struct scene s = set_up();
	size_t half = (BIG - s.cold_in_ram) - HOT;
	CUstream side = gpu_stream();

	/* Both streams write to extents that are about to move. */
	for (u64 seed = 2; seed <= last; seed++) {
		CU(gpu_try_fill(&s.gpu, side, s.cold, half, seed));
		gpu_fill(&s.gpu, s.cold + half, BIG - half, seed);
		gpu_compare(&s.gpu, s.cold + half, BIG - half, seed);
	}
	allocate_hot(&s);
	check_cold_made_way(&s);
	CU(cuStreamSynchronize(side));
	CHECK(gpu_holds(&s.gpu, s.cold, half, last));
	CHECK(gpu_holds(&s.gpu, s.cold + half, BIG - half, last));

	/* cuMemFree waits too. */
	CU(gpu_try_fill(&s.gpu, side, s.cold, BIG, 0));
	CU(cuMemFree_v2(s.cold));
	CU(cuCtxSynchronize());
}

static void earlier_graph(void)
{
	struct scene s = set_up();
	CUdeviceptr moving = s.cold + (BIG - s.cold_in_ram) - MiB, copy = gpu_alloc(KiB);
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(s.gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	gpu_compare(&s.gpu, s.cold, BIG, 1);
	gpu_fill(&s.gpu, s.cold, BIG, 2);
	CU(cuMemcpyDtoDAsync_v2(copy, moving, KiB, s.gpu.stream));
	exec = gpu_instantiate(s.gpu.stream);

	allocate_hot(&s);
	check_cold_made_way(&s);
	CHECK_EQ(gpu_bytes_in_ram(moving, KiB), KiB);
	CU(cuGraphLaunch(exec, s.gpu.stream));
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 2));
	CHECK(gpu_holds(&s.gpu, copy, KiB, 2 + (moving - s.cold) / sizeof(u64)));
}

static void *allocate_hot_relaxed(void *data)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	struct scene *s = data;

	CU(cuCtxSetCurrent(s->gpu.ctx));
	CU(cuThreadExchangeStreamCaptureMode(&mode));
	allocate_hot(s);
	return NULL;
}

/* The argument is the capture's mode. Only another thread may allocate during a global one. */
static void during_capture(void)
{
	CUstreamCaptureMode mode = (CUstreamCaptureMode)case_number(0);
	struct scene s = set_up();
	CUgraphExec exec;
	pthread_t other;

	CU(cuStreamBeginCapture_v2(s.gpu.stream, mode));
	if (mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		allocate_hot(&s);
	else
		CHECK(!pthread_create(&other, NULL, allocate_hot_relaxed, &s) &&
		      !pthread_join(other, NULL));
	for (size_t i = 0; i < HOT_COUNT; i++)
		gpu_fill(&s.gpu, s.hot[i], HOT, 10 + i);
	CHECK_EQ(gpu_bytes_in_ram(s.cold, BIG), s.cold_in_ram);
	exec = gpu_instantiate(s.gpu.stream);

	/* The move that had to wait comes with the first launch. */
	CU(cuGraphLaunch(exec, s.gpu.stream));
	check_cold_made_way(&s);
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
	for (size_t i = 0; i < HOT_COUNT; i++)
		CHECK(gpu_holds(&s.gpu, s.hot[i], HOT, 10 + i));
}

/* The backend's self-test, and a free that cannot wait for the GPU, must both leave it intact. */
static void first_spill_in_capture(void)
{
	struct gpu gpu = gpu_open(0);
	size_t before = gpu_free_bytes();
	CUdeviceptr addr, dropped;
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	addr = gpu_alloc(BIG);
	gpu_fill(&gpu, addr, BIG, 1);
	dropped = gpu_alloc(BIG / 2);
	CU(cuMemFree_v2(dropped));
	CHECK_EQ(cuMemFree_v2(dropped), CUDA_ERROR_INVALID_VALUE);
	exec = gpu_instantiate(gpu.stream);

	CU(cuGraphLaunch(exec, gpu.stream));
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	CHECK_EQ(gpu_free_bytes(), before - BIG);
}

/* A capture that ends in an error is over too. */
static void after_broken_capture(void)
{
	struct gpu gpu = gpu_open(0);
	struct scene s;
	CUgraph graph;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK(cuStreamSynchronize(gpu.stream));
	CHECK_EQ(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
	s = set_up();
	allocate_hot(&s);
	check_cold_made_way(&s);
}

static void after_abandoned_captures(void)
{
	struct gpu gpu = gpu_open(0);
	CUstream stream = gpu_stream();
	CUcontext other;
	struct scene s;

	CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuStreamDestroy_v2(stream));
	CU(cuCtxCreate_v2(&other, 0, gpu.dev));
	CU(cuStreamBeginCapture_v2(gpu_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuCtxDestroy_v2(other));
	s = set_up();
	allocate_hot(&s);
	check_cold_made_way(&s);
}

static CUgraph capture_nothing(CUstream stream)
{
	CUgraph graph;

	CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuStreamEndCapture(stream, &graph));
	return graph;
}

static void during_recapture(void)
{
	struct scene s = set_up();
	CUgraph graph = capture_nothing(s.gpu.stream);

	CU(cuStreamBeginRecaptureToGraph(s.gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED, graph, NULL,
					 NULL));
	allocate_hot(&s);
	CHECK_EQ(gpu_bytes_in_ram(s.cold, BIG), s.cold_in_ram);
	CU(cuStreamEndCapture(s.gpu.stream, &graph));
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
	check_cold_made_way(&s);
}

/* The end of an ordinary capture on that stream says nothing about what graphics may still run. */
static void during_graphics_capture(void)
{
	struct scene s = set_up();
	CUstream stream = gpu_stream();

	CU(cuStreamBeginCaptureToCig(stream, NULL));
	CU(cuStreamBeginCaptureToCig(stream, NULL));
	capture_nothing(stream);
	allocate_hot(&s);
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
	CHECK_EQ(gpu_bytes_in_ram(s.cold, BIG), s.cold_in_ram);
	CU(cuStreamDestroy_v2(stream));
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
	check_cold_made_way(&s);
}

/* Takes one of after_loads()'s steps. */
static void *take_step(void *step)
{
	const char *path = strchr(step, ':') + 1;
	void *library = NULL;

	if (starts_with(step, "plain:")) {
		library = dlopen(path, RTLD_NOW);
	} else if (starts_with(step, "deep:")) {
		library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
	} else if (starts_with(step, "deep-in-base:")) {
		library = dlmopen(LM_ID_BASE, path, RTLD_NOW | RTLD_DEEPBIND);
	} else if (starts_with(step, "namespace:")) {
		library = dlmopen(LM_ID_NEWLM, path, RTLD_NOW);
	} else if (starts_with(step, "close:")) {
		library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
		CHECK(library && !dlclose(library) && !dlclose(library));
	} else if (starts_with(step, "delete:")) {
		CHECK(!unlink(path));
		return NULL;
	}
	CHECK(library);
	return NULL;
}

/* The argument has steps such as "deep:PATH". A thread of its own takes one that starts with &. */
static void after_loads(void)
{
	struct scene s = set_up();
	char *steps = strdupa(case_arg(0));
	pthread_t thread;

	for (char *step; (step = strsep(&steps, ","));)
		if (*step == '&')
			CHECK(!pthread_create(&thread, NULL, take_step, step + 1) &&
			      !pthread_join(thread, NULL));
		else
			take_step(step);
	allocate_hot(&s);
}

/*
 * The arguments are a library and the flags to load it with. Allocations still succeed, and what is
 * freed is released.
 */
static void beside_unseen_work(void)
{
	struct scene s = set_up();

	CHECK(dlopen(case_arg(0), (int)case_number(1)));
	allocate_hot(&s);
	for (size_t i = 0; i < HOT_COUNT; i++) {
		gpu_fill(&s.gpu, s.hot[i], HOT, i);
		CHECK(gpu_holds(&s.gpu, s.hot[i], HOT, i));
		CU(cuMemFree_v2(s.hot[i]));
	}
	CHECK(gpu_holds(&s.gpu, s.cold, BIG, 1));
	CHECK_EQ(gpu_bytes_in_ram(s.cold, BIG), s.cold_in_ram);
	CU(cuMemFree_v2(s.cold));
	gpu_close(&s.gpu);
}

/* Only what cannot move gets as far as the driver, which knows no such multicast object. */
static void bound_for_multicast(void)
{
	struct scene s = set_up();

	CHECK_EQ(cuMulticastBindAddr_v2(1, 0, 0, s.cold, GRANULE, 0), CUDA_ERROR_NOT_SUPPORTED);
	CHECK_EQ(cuMulticastBindAddr_v2(1, 0, 0, gpu_alloc(MiB), MiB, 0),
		 CUDA_ERROR_INVALID_HANDLE);
}

static const struct test_case cases[] = {
	CASE(out_and_back),
	CASE(work_in_flight),
	CASE(earlier_graph),
	CASE(during_capture),
	CASE(first_spill_in_capture),
	CASE(after_broken_capture),
	CASE(after_abandoned_captures),
	CASE(during_recapture),
	CASE(during_graphics_capture),
	CASE(beside_unseen_work),
	CASE(after_loads),
	CASE(bound_for_multicast),
};

TEST_MAIN(cases)
