/*
 * A stream waits for the host, which first makes a call that CUDA does not block on. The shim must
 * return from that call too, and catch up on what it has put off once the stream has gone on.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/rival.h"
#include "common/stall.h"
#include "libs/blas.h"
#include "scenarios/card.h"

/* A stream that goes on after so long is only slow, but outlasts a brief wait. */
#define LATE_MS 3000

static struct gpu gpu;
static CUstream waiting;

/* A kernel's first launch loads it, which CUDA itself may wait for. */
static void open_card(void)
{
	CUdeviceptr addr;

	gpu = gpu_open(0);
	waiting = gpu_stream();
	addr = gpu_alloc(KiB);
	gpu_fill(&gpu, addr, KiB, 0);
	CHECK(gpu_holds(&gpu, addr, KiB, 0));
	CU(cuMemFree_v2(addr));
}

static void stall(void)
{
	stall_begin(waiting);
}

static void go_on(void)
{
	stall_finish(waiting);
}

/* The first launch after a spill would rebalance. */
static void launch(void)
{
	CUdeviceptr big;

	open_card();
	big = gpu_alloc(BIG);
	stall();
	for (int i = 0; i < 100; i++)
		gpu_fill(&gpu, big, i ? KiB : BIG, 1);
	go_on();
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

/* It is hot, and would push colder memory out. That happens at a later launch instead. */
static void allocation_that_displaces(void)
{
	bool ordered = case_number(0);
	CUdeviceptr big, hot;

	open_card();
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, big, BIG, 1);
	stall();
	do
		CU(ordered ? cuMemAllocAsync(&hot, HOT, gpu.stream) : cuMemAlloc_v2(&hot, HOT));
	while (!gpu_bytes_in_ram(hot, HOT));
	gpu_fill(&gpu, hot, HOT, 2);
	go_on();
	UNTIL(!gpu_bytes_in_ram(hot, HOT), CHECK(gpu_holds(&gpu, hot, HOT, 2)));
	CHECK(gpu_holds(&gpu, hot, HOT, 2) && gpu_holds(&gpu, big, BIG, 1));
}

/* It would spill a little, but no backend has tested itself yet, so it takes of the slack. */
static void first_spill(void)
{
	size_t size = CARD_VRAM - GRANULE;
	CUdeviceptr addr;

	open_card();
	stall();
	CU(cuMemAllocAsync(&addr, size, gpu.stream));
	gpu_fill(&gpu, addr, size, 1);
	go_on();
	CHECK(gpu_holds(&gpu, addr, size, 1));
}

/* Its second extent of RAM is refused, and the first has to be given back. */
static void allocation_that_fails_halfway(void)
{
	CUdeviceptr big;
	size_t before;

	open_card();
	CU(cuMemFree_v2(gpu_alloc(BIG)));
	before = gpu_free_bytes();
	stall();
	sim_fail_at(2, true);
	CHECK_EQ(cuMemAlloc_v2(&big, BIG), CUDA_ERROR_OUT_OF_MEMORY);
	sim_fail_at(0, false);
	go_on();
	UNTIL(gpu_free_bytes() >= before);
}

/*
 * The stream is only slow, and takes longer than a brief wait. That must not cost the allocation.
 */
static void first_spill_that_has_to_wait(void)
{
	pthread_t thread;
	CUdeviceptr big;

	open_card();
	stall();
	thread = stall_end_after(LATE_MS);
	big = gpu_alloc(BIG);
	CHECK(!pthread_join(thread, NULL));
	gpu_fill(&gpu, big, BIG, 1);
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

/* The pool keeps VRAM that the next allocation needs. */
static void idle_pool(void)
{
	CUdeviceptr addr;

	open_card();
	gpu_keeping_pool(gpu.dev);
	CU(cuMemAllocAsync(&addr, 24 * MiB, gpu.stream));
	CU(cuMemFreeAsync(addr, gpu.stream));
	CU(cuStreamSynchronize(gpu.stream));
	stall();
	CU(cuMemAllocAsync(&addr, 48 * MiB, gpu.stream));
	gpu_fill(&gpu, addr, 48 * MiB, 1);
	go_on();
	CHECK(gpu_holds(&gpu, addr, 48 * MiB, 1));
}

/* The work behind the wait still needs the memory, and the program then idles. */
static void ordered_free(void)
{
	CUdeviceptr big;
	size_t before;

	open_card();
	before = gpu_free_bytes();
	CU(cuMemAllocAsync(&big, BIG, waiting));
	stall();
	CU(gpu_try_fill(&gpu, waiting, big, BIG, 1));
	CU(cuMemFreeAsync(big, waiting));
	CHECK_EQ(cuMemFreeAsync(big, waiting), CUDA_ERROR_INVALID_VALUE);
	go_on();
	UNTIL(gpu_free_bytes() >= before);
}

static void *free_it(void *addr)
{
	CU(cuCtxSetCurrent(gpu.ctx));
	CU(cuMemFree_v2(*(CUdeviceptr *)addr));
	CHECK(stall_has_ended());
	return NULL;
}

/* cuMemFree does wait for the GPU, but must not keep another thread from launching. */
static void free_on_another_thread(void)
{
	CUdeviceptr big, hot;
	pthread_t thread;

	open_card();
	hot = gpu_alloc(HOT);
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, hot, HOT, 1);
	stall();
	CHECK(!pthread_create(&thread, NULL, free_it, &big));
	usleep(200000);
	gpu_fill(&gpu, hot, HOT, 2);
	go_on();
	CHECK(!pthread_join(thread, NULL));
	CHECK(gpu_holds(&gpu, hot, HOT, 2));
}

/* The launch has left a wait behind, and only the last release would destroy the context. */
static void release_that_is_not_the_last(void)
{
	CUdeviceptr big;
	CUcontext ctx;

	open_card();
	big = gpu_alloc(BIG);
	stall();
	gpu_fill(&gpu, big, BIG, 1);
	CU(cuDevicePrimaryCtxRetain(&ctx, gpu.dev));
	CU(cuDevicePrimaryCtxRelease_v2(gpu.dev));
	go_on();
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

static void need_driver(int least)
{
	int version;

	CU(cuDriverGetVersion(&version));
	if (version < least)
		skip_case("the driver is too old");
}

/* The launch has left a wait behind, which ends while the capture is open. */
static void capture(void)
{
	pthread_t thread;
	CUdeviceptr big;

	open_card();
	need_driver(12050);
	big = gpu_alloc(BIG);
	stall();
	gpu_fill(&gpu, big, BIG, 1);
	thread = stall_end_after(LATE_MS);
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK(!stall_has_ended() && !pthread_join(thread, NULL));
	usleep(200000);
	gpu_fill(&gpu, big, BIG, 2);
	CU(cuGraphLaunch(gpu_instantiate(gpu.stream), gpu.stream));
	go_on();
	CHECK(gpu_holds(&gpu, big, BIG, 2));
}

/* Leaves @size as garbage on the current GPU, which is idle again, and has been too slow lately. */
static void leave_garbage(size_t size)
{
	CUdeviceptr addr;

	CU(cuMemAllocAsync(&addr, size, waiting));
	stall();
	CU(cuMemFreeAsync(addr, waiting));
	go_on();
}

static void garbage_counts_as_free(void)
{
	size_t before;

	open_card();
	before = gpu_free_bytes();
	leave_garbage(BIG);
	/* The watcher would not try again for seconds. */
	for (int i = 0; i < 4 && gpu_free_bytes() < before; i++)
		usleep(250000);
	CHECK_GE(gpu_free_bytes(), before);
}

/* The argument is the GPU that allocates. They share the RAM. */
static void garbage_makes_way(void)
{
	open_card();
	leave_garbage(CARD_RAM + 4 * HOT);
	gpu = gpu_open((int)case_number(0));
	gpu_alloc(CARD_RAM + 4 * HOT);
}

static CUcontext new_context(CUdevice dev)
{
	CUcontext ctx;

	CU(cuCtxCreate_v2(&ctx, 0, dev));
	return ctx;
}

/* It could be using the memory, which is therefore released only once it has gone on. */
static void stuck_context_without_regions(void)
{
	CUdeviceptr big;
	size_t before;

	open_card();
	before = gpu_free_bytes();
	big = gpu_alloc(BIG);
	new_context(gpu.dev);
	waiting = gpu_stream();
	stall();
	CU(cuCtxSetCurrent(gpu.ctx));
	CU(cuMemFree_v2(big));
	CHECK(sim_bytes_held(SIM_HOST));
	go_on();
	UNTIL(gpu_free_bytes() >= before);
}

/* The free leaves a wait behind in the first context. */
static void end_of_another_context(void)
{
	CUdeviceptr big;

	open_card();
	big = gpu_alloc(BIG);
	stall();
	CU(cuMemFreeAsync(big, waiting));
	CU(cuCtxDestroy_v2(new_context(gpu.dev)));
	go_on();
}

/* The first context has yet to use memory that belongs to the second. */
static void garbage_of_a_context_that_ends(void)
{
	pthread_t thread;
	CUdeviceptr big;
	CUcontext owner;

	open_card();
	owner = new_context(gpu.dev);
	CU(cuMemAllocAsync(&big, BIG, gpu_stream()));
	CU(cuCtxSetCurrent(gpu.ctx));
	stall();
	CU(gpu_try_fill(&gpu, waiting, big, BIG, 1));
	thread = stall_end_after(LATE_MS);
	CU(cuMemFreeAsync(big, waiting));
	CU(cuCtxDestroy_v2(owner));
	CHECK(!pthread_join(thread, NULL));
	go_on();
}

static void *release_primary(void *barrier)
{
	pthread_barrier_wait(barrier);
	CU(cuDevicePrimaryCtxRelease_v2(0));
	return NULL;
}

/* Whichever release is the last, the context's regions must go with it. */
static void two_last_releases(void)
{
	pthread_barrier_t barrier;

	CU(cuInit(0));
	CHECK(!pthread_barrier_init(&barrier, NULL, 2));
	for (int round = 0; round < 500; round++) {
		pthread_t thread;
		CUcontext ctx;

		CU(cuDevicePrimaryCtxRetain(&ctx, 0));
		CU(cuDevicePrimaryCtxRetain(&ctx, 0));
		CU(cuCtxSetCurrent(ctx));
		gpu_alloc(3 * GRANULE);
		CHECK(!pthread_create(&thread, NULL, release_primary, &barrier));
		release_primary(&barrier);
		CHECK(!pthread_join(thread, NULL));
		check_nothing_is_left();
	}
}

static void *capture_for_a_while(void *barrier)
{
	CUstream stream;
	CUgraph graph;

	CU(cuCtxSetCurrent(gpu.ctx));
	stream = gpu_stream();
	CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	pthread_barrier_wait(barrier);
	pthread_barrier_wait(barrier);
	CU(cuStreamEndCapture(stream, &graph));
	return NULL;
}

/* No launch follows, so it is the watcher that has to release the memory. */
static void free_during_a_capture(void)
{
	pthread_barrier_t barrier;
	pthread_t thread;
	CUdeviceptr big;
	size_t before;

	open_card();
	before = gpu_free_bytes();
	big = gpu_alloc(BIG);
	CHECK(!pthread_barrier_init(&barrier, NULL, 2));
	CHECK(!pthread_create(&thread, NULL, capture_for_a_while, &barrier));
	pthread_barrier_wait(&barrier);
	CU(cuMemFree_v2(big));
	pthread_barrier_wait(&barrier);
	CHECK(!pthread_join(thread, NULL));
	UNTIL(gpu_free_bytes() >= before);
}

static atomic_bool second_is_over;

static void take_a_second(void *unused)
{
	(void)unused;
	sleep(1);
	second_is_over = true;
}

static void *stall_meanwhile(void *unused)
{
	CU(cuCtxSetCurrent(gpu.ctx));
	usleep(600000);
	stall();
	return unused;
}

/* The wait is queued while a pause drains the GPU, and its moves would wait for that too. */
static void stall_during_a_pause(void)
{
	pthread_t thread;
	CUdeviceptr big;

	open_card();
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, big, BIG, 1);
	CU(cuLaunchHostFunc(gpu.stream, take_a_second, NULL));
	CHECK(!pthread_create(&thread, NULL, stall_meanwhile, NULL));
	gpu_alloc(HOT);
	gpu_alloc(HOT);
	CHECK(!pthread_join(thread, NULL));
	go_on();
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

/* The same between the drain for a backend's self-test and the test. */
static void stall_before_a_selftest(void)
{
	pthread_t thread;

	open_card();
	CU(cuLaunchHostFunc(gpu.stream, take_a_second, NULL));
	CHECK(!pthread_create(&thread, NULL, stall_meanwhile, NULL));
	gpu_alloc(BIG);
	CHECK(!pthread_join(thread, NULL));
	go_on();
}

static void *have_context_wait(void *event)
{
	usleep(600000);
	CU(cuCtxWaitEvent(gpu.ctx, event));
	CHECK(second_is_over);
	return NULL;
}

/* The event could be another process's, which no drain waits for. */
static void wait_of_a_context_during_a_pause(void)
{
	pthread_t thread;
	CUdeviceptr big;
	CUevent event;

	open_card();
	big = gpu_alloc(BIG);
	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	CU(cuLaunchHostFunc(gpu.stream, take_a_second, NULL));
	CHECK(!pthread_create(&thread, NULL, have_context_wait, event));
	CU(cuMemFreeAsync(big, gpu.stream));
	CHECK(!pthread_join(thread, NULL));
}

static void check_bytes(CUdeviceptr addr, size_t size, unsigned char value)
{
	unsigned char *bytes = malloc(size);

	CHECK(bytes);
	CU(cuMemcpyDtoH_v2(bytes, addr, size));
	CHECK(bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
	free(bytes);
}

/*
 * In registered memory the shim does these with a kernel of its own, which has to be loaded. If the
 * argument says so, the backend has tested itself in a context that is gone.
 */
static void first_copy(void)
{
	size_t size = BIG / 8;
	CUdeviceptr big, last;

	if (case_number(0)) {
		open_card();
		gpu_alloc(BIG);
		CU(cuDevicePrimaryCtxReset_v2(0));
	}
	open_card();
	big = gpu_alloc(BIG);
	last = big + BIG - size;
	stall();
	CU(cuMemsetD8Async(big, 1, BIG - size, waiting));
	CU(cuMemcpyDtoDAsync_v2(last, last - size, size, waiting));
	go_on();
	check_bytes(big, BIG, 1);
}

/* No backend has tested itself, and the GPU cannot be drained for that. */
static void first_spill_in_a_capture(void)
{
	CUgraphExec graph;
	CUdeviceptr big;

	open_card();
	stall();
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, big, BIG, 1);
	stall_end();
	graph = gpu_instantiate(gpu.stream);
	go_on();
	CU(cuGraphLaunch(graph, gpu.stream));
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

/*
 * The second context lacks the shim's kernel. Each unit starts where no larger one could, and
 * fills rows that lie across the edges of extents. The graph has to outlast a move.
 */
static void captured_memsets(void)
{
	size_t pitch = 3 * MiB, rows = BIG / pitch;
	unsigned char *row = malloc(pitch);
	CUdeviceptr big;
	CUgraphExec graph;
	CUstream stream;

	open_card();
	big = gpu_alloc(BIG);
	new_context(gpu.dev);
	waiting = gpu_stream();
	stream = gpu_stream();
	stall();
	CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemsetD8Async(big, 9, BIG, stream));
	CU(cuMemsetD2D8Async(big + 1, pitch, 1, 1, rows, stream));
	CU(cuMemsetD2D16Async(big + 2, pitch, 0x0302, 1, rows, stream));
	CU(cuMemsetD2D32Async(big + 4, pitch, 0x07060504, pitch / 4 - 2, rows, stream));
	graph = gpu_instantiate(stream);
	go_on();
	gpu_alloc(HOT);
	gpu_alloc(HOT);
	CU(cuGraphLaunch(graph, stream));
	CU(cuStreamSynchronize(stream));
	CHECK(row);
	for (size_t y = 0; y < rows; y++) {
		CU(cuMemcpyDtoH_v2(row, big + y * pitch, pitch));
		CHECK(!memcmp(row, "\11\1\2\3\4\5\6\7", 8) &&
		      !memcmp(row + 4, row + 8, pitch - 12));
		CHECK(!memcmp(row + pitch - 4, "\11\11\11\11", 4));
	}
	free(row);
}

/* CUDA sets so little pageable memory aside, and returns. */
static void small_upload(void)
{
	unsigned char bytes[KiB];
	CUdeviceptr end;

	open_card();
	end = gpu_alloc(BIG) + BIG - sizeof(bytes);
	memset(bytes, 1, sizeof(bytes));
	stall();
	CU(cuMemsetD8Async(end, 3, sizeof(bytes), waiting));
	CU(cuMemcpyHtoDAsync_v2(end, bytes, sizeof(bytes), waiting));
	memset(bytes, 2, sizeof(bytes));
	go_on();
	check_bytes(end, sizeof(bytes), 1);
}

/* The first source, of pageable memory, is read in stream order, and the others during the call. */
static void batch_from_the_host(void)
{
	CUmemcpyAttributes orders[] = {
		{ .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM },
		{ .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL },
	};
	size_t sizes[] = { BIG / 4, KiB, KiB }, firsts[] = { 0, 1 };
	static unsigned char large[BIG / 4], small[KiB];
	CUdeviceptr to[3], from[3] = { (uintptr_t)large, (uintptr_t)small }, end;
	void *pinned;

	open_card();
	need_driver(13000);
	CU(cuMemHostAlloc(&pinned, KiB, 0));
	from[2] = (uintptr_t)pinned;
	end = gpu_alloc(BIG) + BIG;
	for (size_t i = 0; i < ARRAY_SIZE(to); i++) {
		to[i] = end -= sizes[i];
		memset((void *)from[i], 1, sizes[i]);
	}
	stall();
	CU(cuMemcpyBatchAsync_v2(to, from, sizes, ARRAY_SIZE(to), orders, firsts,
				 ARRAY_SIZE(orders), waiting));
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		memset((void *)from[i], 2, sizes[i]);
	go_on();
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		check_bytes(to[i], sizes[i], i ? 1 : 2);
}

static void upload(CUdeviceptr to, const void *from, int order, CUstream stream)
{
	CUmemcpyAttributes attributes = { .srcAccessOrder = order };
	CUdeviceptr source = (uintptr_t)from;
	size_t size = KiB, first = 0;

	CU(cuMemcpyBatchAsync_v2(&to, &source, &size, 1, &attributes, &first, 1, stream));
}

/* What the shim has put off for one stream must not make the next wait for it. */
static void uploads_on_two_streams(void)
{
	CUdeviceptr end;
	void *pinned;

	open_card();
	end = gpu_alloc(BIG) + BIG;
	CU(cuMemHostAlloc(&pinned, KiB, 0));
	stall();
	upload(end - KiB, memset(pinned, 1, KiB), CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
	       waiting);
	upload(end - 2 * KiB, memset(pinned, 2, KiB), CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
	       gpu.stream);
	CU(cuStreamSynchronize(gpu.stream));
	go_on();
	check_bytes(end - KiB, KiB, 1);
	check_bytes(end - 2 * KiB, KiB, 2);
}

/* The memory must outlast an upload that another context has yet to make. */
static void free_under_another_contexts_upload(void)
{
	static unsigned char bytes[KiB];
	CUdeviceptr big;

	open_card();
	big = gpu_alloc(BIG);
	new_context(gpu.dev);
	waiting = gpu_stream();
	stall();
	upload(big + BIG - KiB, bytes, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, waiting);
	CU(cuCtxSetCurrent(gpu.ctx));
	CU(cuMemFreeAsync(big, gpu.stream));
	go_on();
}

/* Returns where cuBLAS has read a MiB at @input. */
static CUdeviceptr multiply(CUdeviceptr input, CUdeviceptr output, CUstream stream)
{
	typeof(&cublasSgemm_v2) sgemm = dlsym(RTLD_DEFAULT, "cublasSgemm_v2");
	struct blas_handle handle = { .stream = stream };
	int rows = MiB / sizeof(float);

	CHECK(!sgemm(&handle, 0, 0, rows, 1, 1, NULL, input, rows, input, 1, NULL, output, rows));
	return handle.a;
}

/* The second context lacks the shim's kernel, which would copy the input's part that is in VRAM. */
static void product_across_a_seam(void)
{
	CUdeviceptr seam, output;

	CHECK(dlopen(case_arg(0), RTLD_NOW | RTLD_GLOBAL));
	open_card();
	output = gpu_alloc(2 * MiB);
	seam = gpu_alloc(BIG);
	new_context(gpu.dev);
	waiting = gpu_stream();
	multiply(seam + BIG - MiB, output, waiting);
	while (!gpu_bytes_in_ram(seam, 1))
		seam += GRANULE;
	stall();
	CHECK(multiply(seam - MiB / 2, output, waiting) != seam - MiB / 2);
	go_on();
}

/* The host waits for the second product before it lets the first go on. */
static void products_on_two_streams(void)
{
	CUdeviceptr input, outputs[2], copy;

	CHECK(dlopen(case_arg(0), RTLD_NOW | RTLD_GLOBAL));
	open_card();
	outputs[0] = gpu_alloc(2 * MiB);
	outputs[1] = gpu_alloc(2 * MiB);
	input = gpu_alloc(BIG) + BIG - MiB;
	gpu_fill(&gpu, input, MiB, 1);
	CU(cuStreamSynchronize(gpu.stream));
	copy = multiply(input, outputs[0], waiting);
	CHECK(copy != input);
	stall();
	CHECK_EQ(multiply(input, outputs[0], waiting), copy);
	/* If each of these waited, the stream would give up. */
	for (int i = 0; i < 100; i++)
		CHECK_EQ(multiply(input, outputs[1], gpu.stream), input);
	CHECK(gpu_holds(&gpu, outputs[1], MiB, 1));
	go_on();
	CHECK(gpu_holds(&gpu, outputs[0], MiB, 1));
	CHECK_EQ(multiply(input, outputs[1], gpu.stream), copy);
}

/* The event that would order the next use of the staging buffer fails. Takes cuBLAS's path. */
static void product_that_cannot_be_followed(void)
{
	CUdeviceptr input, output, copy;

	CHECK(dlopen(case_arg(0), RTLD_NOW | RTLD_GLOBAL));
	open_card();
	output = gpu_alloc(2 * MiB);
	input = gpu_alloc(BIG) + BIG - MiB;
	copy = multiply(input, output, waiting);
	CHECK(copy != input);
	stall();
	sim_fail_at(1, false);
	CHECK_EQ(multiply(input, output, waiting), copy);
	CHECK(sim_failures_injected() && multiply(input, output, gpu.stream) != copy);
	go_on();
}

static const struct test_case cases[] = {
	CASE(launch),
	CASE(allocation_that_displaces),
	CASE(first_spill),
	CASE(first_spill_that_has_to_wait),
	CASE(allocation_that_fails_halfway),
	CASE(idle_pool),
	CASE(ordered_free),
	CASE(free_on_another_thread),
	CASE(release_that_is_not_the_last),
	CASE(capture),
	CASE(two_last_releases),
	CASE(free_during_a_capture),
	CASE(garbage_counts_as_free),
	CASE(garbage_makes_way),
	CASE(stuck_context_without_regions),
	CASE(end_of_another_context),
	CASE(garbage_of_a_context_that_ends),
	CASE(stall_during_a_pause),
	CASE(product_that_cannot_be_followed),
	CASE(stall_before_a_selftest),
	CASE(wait_of_a_context_during_a_pause),
	CASE(first_spill_in_a_capture),
	CASE(captured_memsets),
	CASE(product_across_a_seam),
	CASE(products_on_two_streams),
	CASE(first_copy),
	CASE(small_upload),
	CASE(batch_from_the_host),
	CASE(uploads_on_two_streams),
	CASE(free_under_another_contexts_upload),
};

TEST_MAIN(cases)
