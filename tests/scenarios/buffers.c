/* The buffers of greenboost.h. Unless a case says otherwise, it runs with and without the shim. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/checks.h"

/* No whole number of granules. */
#define ODD (3 * MiB + 8)

typedef const struct greenboost_buffer *buffer_t;

static buffer_t take(enum greenboost_tier tier, size_t size, unsigned int flags)
{
	buffer_t buffer;

	if (greenboost_alloc(&buffer, 0, tier, size, flags))
		FAIL("%s", greenboost_last_error());
	return buffer;
}

static void give_back(buffer_t buffer)
{
	if (greenboost_free(buffer))
		FAIL("%s", greenboost_last_error());
}

static CUdeviceptr on_gpu(buffer_t buffer)
{
	return (CUdeviceptr)buffer->gpu;
}

static void cpu_fill(buffer_t buffer, u64 seed)
{
	for (size_t i = 0; i < buffer->size / sizeof(u64); i++)
		((u64 *)buffer->cpu)[i] = gb_pattern_word(seed, i);
}

static bool cpu_holds(const u64 *words, size_t size, u64 seed)
{
	for (size_t i = 0; i < size / sizeof(u64); i++)
		if (words[i] != gb_pattern_word(seed, i))
			return false;
	return true;
}

static void check_both_ways(const struct gpu *gpu, buffer_t buffer, u64 seed)
{
	cpu_fill(buffer, seed);
	CHECK(gpu_holds(gpu, on_gpu(buffer), buffer->size, seed));
	gpu_fill(gpu, on_gpu(buffer), buffer->size, seed + 1);
	CU(cuStreamSynchronize(gpu->stream));
	CHECK(cpu_holds(buffer->cpu, buffer->size, seed + 1));
}

static void finish(const struct gpu *gpu)
{
	gpu_close(gpu);
	CHECK_EQ(stats_now().ram_bytes + stats_now().vram_bytes, 0);
	check_nothing_is_left();
}

static void both_see_the_same_bytes(void)
{
	buffer_t buffer = take(GREENBOOST_RAM, ODD, 0);
	struct gpu gpu;
	CUcontext ctx;

	CU(cuCtxGetCurrent(&ctx));
	CHECK(!ctx);
	gpu = gpu_open(0);
	CHECK_EQ(buffer->size, ODD);
	check_both_ways(&gpu, buffer, 1);
	CHECK_EQ(stats_now().ram_bytes, 2 * GRANULE);
	CHECK_EQ(stats_now().ram_left_bytes, CARD_RAM - 2 * GRANULE);
	CHECK_EQ(stats_now().preloaded, getenv("LD_PRELOAD") != NULL);

	/* With work still queued on it. */
	gpu_fill(&gpu, on_gpu(buffer), ODD, 5);
	give_back(buffer);
	CU(cuCtxSynchronize());
	finish(&gpu);
}

static void copies_reach_each_kind(void)
{
	buffer_t kinds[] = { take(GREENBOOST_RAM, BIG / 2, 0), take(GREENBOOST_VRAM, BIG / 2, 0),
			     take(GREENBOOST_RAM, BIG / 2, GREENBOOST_GPU_ONLY) };
	struct gpu gpu = gpu_open(0);

	CHECK(gpu_is_native(on_gpu(kinds[1])));
	CHECK_EQ(gpu_bytes_in_ram(on_gpu(kinds[2]), BIG / 2), BIG / 2);
	cpu_fill(kinds[0], 1);
	for (size_t i = 1; i < ARRAY_SIZE(kinds); i++) {
		CHECK(!kinds[i]->cpu && kinds[i]->fd == -1);
		CU(cuMemcpyDtoDAsync_v2(on_gpu(kinds[i]), on_gpu(kinds[i - 1]), BIG / 2,
					gpu.stream));
	}
	CHECK(gpu_holds(&gpu, on_gpu(kinds[2]), BIG / 2, 1));
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		give_back(kinds[i]);
	finish(&gpu);
}

static void bad_requests(void)
{
	buffer_t untouched = NULL, buffer = take(GREENBOOST_RAM, 1, 0);
	struct greenboost_buffer copy = *buffer;

	CHECK(!*greenboost_last_error());
	REFUSED(greenboost_alloc(NULL, 0, GREENBOOST_RAM, 1, 0), EINVAL, "nowhere");
	REFUSED(greenboost_alloc(&untouched, 0, 0, 1, 0), EINVAL, "unknown tier 0");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_RAM, 0, 0), EINVAL, "size of 0");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_RAM, 1, 2), EINVAL, "flags 0x2");
	REFUSED(greenboost_alloc(&untouched, -1, GREENBOOST_RAM, 1, 0), ENODEV, "no GPU -1");
	REFUSED(greenboost_alloc(&untouched, 99, GREENBOOST_RAM, 1, 0), ENODEV, "no GPU 99");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_RAM, CARD_RAM, 0), ENOMEM,
		"128.0 MiB of RAM was asked for, and 126.0 MiB is left; raise --ram");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_VRAM, CARD_VRAM + 1, 0), ENOMEM,
		"64.0 MiB is left");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_RAM, SIZE_MAX, 0), ENOMEM, "of RAM");
	REFUSED(greenboost_alloc(&untouched, 0, GREENBOOST_VRAM, SIZE_MAX, 0), ENOMEM, "of VRAM");
	CHECK(!untouched);
	CHECK_EQ(stats_now().refused_allocations, 4);

	REFUSED(greenboost_free(&copy), EINVAL, "not a buffer");
	give_back(buffer);
	REFUSED(greenboost_free(buffer), EINVAL, "has been freed");
	give_back(NULL);
	check_nothing_is_left();
}

static void stats_of_other_releases(void)
{
	uint64_t words[sizeof(struct greenboost_stats) / sizeof(uint64_t) + 1];
	buffer_t buffer = take(GREENBOOST_RAM, 1, 0);

	memset(words, 0xff, sizeof(words));
	CHECK_EQ(greenboost_get_stats((void *)words, 2 * sizeof(uint64_t)), 0);
	CHECK(words[1] == GRANULE && words[2] == UINT64_MAX);
	CHECK_EQ(greenboost_get_stats((void *)words, sizeof(words)), 0);
	CHECK_EQ(words[ARRAY_SIZE(words) - 1], 0);
	REFUSED(greenboost_get_stats(NULL, sizeof(words)), EINVAL, "greenboost_stats");
	REFUSED(greenboost_get_stats((void *)words, 3), EINVAL, "greenboost_stats");
	give_back(buffer);
}

/* Under the shim. Free VRAM draws in whatever can move, and hot memory pushes it out again. */
static void one_budget_and_no_moves(void)
{
	struct gpu gpu = gpu_open(0);
	size_t before = gpu_free_bytes();
	buffer_t shared = take(GREENBOOST_RAM, 16 * MiB, 0), rest, hot;
	buffer_t plain = take(GREENBOOST_RAM, 16 * MiB, GREENBOOST_GPU_ONLY);
	CUdeviceptr big, more;

	CHECK_EQ(gpu_free_bytes(), before - 32 * MiB);
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, big, BIG, 7);
	REFUSED(greenboost_alloc(&rest, 0, GREENBOOST_RAM, BIG, 0), ENOMEM, "raise --ram");
	CHECK_EQ(cuMemAlloc_v2(&more, 64 * MiB), CUDA_ERROR_OUT_OF_MEMORY);
	hot = take(GREENBOOST_VRAM, 32 * MiB, 0);
	CHECK(gpu_is_native(on_gpu(hot)));
	CHECK(gpu_holds(&gpu, big, BIG, 7));
	CHECK_GE(stats_now().moved_bytes, 16 * MiB);

	give_back(hot);
	CU(cuMemFree_v2(big));
	for (u64 seed = 0; seed < 8; seed++)
		check_both_ways(&gpu, shared, seed);
	CHECK_EQ(gpu_bytes_in_ram(on_gpu(plain), plain->size), plain->size);
	give_back(shared);
	give_back(plain);
	check_budgets_were_kept();
	finish(&gpu);
}

/* Under the shim, which sees the capture. */
static void inside_a_capture(void)
{
	struct gpu gpu = gpu_open(0);
	buffer_t old = take(GREENBOOST_RAM, ODD, 0), fresh;
	CUgraphExec graph;

	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	fresh = take(GREENBOOST_RAM, ODD, 0);
	gpu_fill(&gpu, on_gpu(fresh), ODD, 1);
	give_back(old);
	graph = gpu_instantiate(gpu.stream);
	CU(cuGraphLaunch(graph, gpu.stream));
	CU(cuStreamSynchronize(gpu.stream));
	CHECK(cpu_holds(fresh->cpu, ODD, 1));
	CU(cuGraphExecDestroy(graph));
	give_back(fresh);
	finish(&gpu);
}

/* The reset frees addresses, which the next allocations are likely to get. */
static void after_a_reset(void)
{
	buffer_t old[] = { take(GREENBOOST_RAM, ODD, 0), take(GREENBOOST_VRAM, ODD, 0) }, fresh[2];
	struct gpu gpu;

	cpu_fill(old[0], 1);
	CU(cuDevicePrimaryCtxReset_v2(0));
	CHECK(cpu_holds(old[0]->cpu, ODD, 1));
	fresh[0] = take(GREENBOOST_RAM, ODD, 0);
	fresh[1] = take(GREENBOOST_VRAM, ODD, 0);
	give_back(old[0]);
	give_back(old[1]);

	gpu = gpu_open(0);
	check_both_ways(&gpu, fresh[0], 2);
	gpu_fill(&gpu, on_gpu(fresh[1]), ODD, 3);
	CHECK(gpu_holds(&gpu, on_gpu(fresh[1]), ODD, 3));
	give_back(fresh[0]);
	give_back(fresh[1]);
	finish(&gpu);
}

static void in_a_forked_child(void)
{
	buffer_t buffer = take(GREENBOOST_RAM, ODD, 0), another;
	struct gpu gpu = gpu_open(0);
	pid_t child = fork();
	int status;

	if (!child) {
		cpu_fill(buffer, 1);
		REFUSED(greenboost_alloc(&another, 0, GREENBOOST_RAM, 1, 0), ENODEV, "forked");
		give_back(buffer);
		_exit(EXIT_SUCCESS);
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	CHECK(gpu_holds(&gpu, on_gpu(buffer), ODD, 1));
	give_back(buffer);
	finish(&gpu);
}

static void *churn(void *seed)
{
	struct gpu gpu = gpu_open(0);

	for (u64 round = 0; round < 8; round++) {
		buffer_t buffer = take(GREENBOOST_RAM, 64 * KiB, 0);

		check_both_ways(&gpu, buffer, (uintptr_t)seed * 100 + round);
		give_back(buffer);
	}
	gpu_close(&gpu);
	return NULL;
}

static void from_many_threads(void)
{
	pthread_t threads[4];

	for (uintptr_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(!pthread_create(&threads[i], NULL, churn, (void *)i));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(!pthread_join(threads[i], NULL));
	CHECK_EQ(stats_now().ram_bytes, 0);
	check_nothing_is_left();
}

static int lowest_free_fd(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

/* On the simulator. The backends' self-tests come first, because a failure of those is final. */
static void each_call_failing(void)
{
	static const unsigned int flags[] = { 0, GREENBOOST_GPU_ONLY, 0 };
	int fd;

	give_back(take(GREENBOOST_RAM, 1, 0));
	give_back(take(GREENBOOST_RAM, 1, GREENBOOST_GPU_ONLY));
	fd = lowest_free_fd();
	for (size_t kind = 0; kind < ARRAY_SIZE(flags); kind++) {
		enum greenboost_tier tier = kind < 2 ? GREENBOOST_RAM : GREENBOOST_VRAM;
		unsigned long nth = 0, before;

		do {
			buffer_t buffer = NULL;
			int err;

			before = sim_failures_injected();
			sim_fail_at(++nth, false);
			err = greenboost_alloc(&buffer, 0, tier, ODD, flags[kind]);
			CHECK(!err == !!buffer);
			if (greenboost_free(buffer))
				give_back(buffer);
			sim_fail_at(0, false);
			CHECK_EQ(stats_now().ram_bytes + stats_now().vram_bytes, 0);
			CHECK_EQ(sim_live_objects(), 0);
			CHECK_EQ(lowest_free_fd(), fd);
		} while (sim_failures_injected() > before);
		CHECK_GE(nth, 2);
	}
}

/* Without the shim. */
static void nothing_is_hooked(void)
{
	static const char *const names[] = { "dlsym", "cuMemAlloc_v2", "cuGetProcAddress_v2" };
	buffer_t buffer = take(GREENBOOST_RAM, 1, 0);
	struct gpu gpu = gpu_open(0);
	struct stat threads;
	Dl_info found;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		CHECK(dladdr(dlsym(RTLD_DEFAULT, names[i]), &found));
		CHECK(!strstr(found.dli_fname, "libgreenboost"));
	}
	CHECK(!dlsym(RTLD_DEFAULT, "ggml_backend_buft_alloc_buffer"));
	CHECK_EQ(stats_now().vram_bytes, 0);
	REFUSED(greenboost_set_role(GREENBOOST_ROLE_RAM), ENOTSUP, "greenboost run");
	CHECK_EQ(greenboost_set_role(GREENBOOST_ROLE_AUTO), GREENBOOST_ROLE_AUTO);

	/* No thread but the program's may use the driver. /proc has two links more than threads. */
	give_back(take(GREENBOOST_VRAM, 1, 0));
	CHECK(!stat("/proc/self/task", &threads));
	CHECK(threads.st_nlink == 3 || !on_simulator());
	give_back(buffer);
	finish(&gpu);
}

static void on_a_second_gpu(void)
{
	struct gpu first = gpu_open(0), second;
	buffer_t buffer;
	CUcontext ctx;

	CHECK_EQ(greenboost_alloc(&buffer, 1, GREENBOOST_VRAM, 16 * MiB, 0), 0);
	CU(cuCtxGetCurrent(&ctx));
	CHECK(ctx == first.ctx);
	CHECK(sim_bytes_held(1) == 16 * MiB && sim_bytes_held(0) < 16 * MiB);
	give_back(buffer);
	gpu_close(&first);

	CHECK_EQ(greenboost_alloc(&buffer, 1, GREENBOOST_RAM, ODD, 0), 0);
	second = gpu_open(1);
	check_both_ways(&second, buffer, 1);
	give_back(buffer);
	finish(&second);
}

/* With a pool of 8 MiB. */
static void a_dma_buf_outlives_its_buffer(void)
{
	buffer_t buffer = take(GREENBOOST_RAM, ODD, 0), too_large;
	struct gpu gpu = gpu_open(0);
	int fd = buffer->fd, kept = dup(fd);
	struct statfs about;
	void *words;

	CHECK(!fstatfs(fd, &about) && about.f_type == DMA_BUF_MAGIC);
	CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
	check_both_ways(&gpu, buffer, 1);
	too_large = take(GREENBOOST_RAM, 6 * MiB, 0);
	CHECK_EQ(too_large->fd, -1);
	check_both_ways(&gpu, too_large, 5);
	give_back(too_large);

	give_back(buffer);
	CHECK_EQ(fcntl(fd, F_GETFD), -1);
	words = mmap(NULL, ODD, PROT_READ, MAP_SHARED, kept, 0);
	CHECK(words != MAP_FAILED && cpu_holds(words, ODD, 2));
	finish(&gpu);
}

static const struct test_case cases[] = {
	CASE(both_see_the_same_bytes),
	CASE(copies_reach_each_kind),
	CASE(bad_requests),
	CASE(stats_of_other_releases),
	CASE(one_budget_and_no_moves),
	CASE(inside_a_capture),
	CASE(after_a_reset),
	CASE(in_a_forked_child),
	CASE(from_many_threads),
	CASE(each_call_failing),
	CASE(nothing_is_hooked),
	CASE(on_a_second_gpu),
	CASE(a_dma_buf_outlives_its_buffer),
};

TEST_MAIN(cases)
