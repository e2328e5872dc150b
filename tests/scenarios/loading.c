/*
 * An engine allocates a model that spills, and uploads it a tensor at a time from pageable memory.
 * Each case takes "experts" or "dense", and the number of tensors.
 */
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "accel/ggml_base.h"
#include "base/crew.h"
#include "common/stall.h"
#include "scenarios/card.h"

/* Nearly 12 MiB, so that tensors start and end anywhere in a page and in an extent. */
#define ROW 1021
#define ROWS 383
#define EXPERTS 4
#define WORDS ((size_t)ROW * ROWS * EXPERTS)
#define TENSOR (WORDS * sizeof(u64))

/* In milliseconds, for what must happen sooner or later. */
#define LONGEST_WAIT 20000

static struct gpu gpu;
static struct ggml_context ctx;
static struct ggml_buffer *buffer;
static u64 *source;

/* The shim's calls of mremap fail from this one on, and for so many. */
static size_t first_refused, refused, remaps;
static int refusal;
/* So do all that would take pages away from the weights' addresses. */
static bool stuck;

GB_EXPORT void *mremap(void *from, size_t size, size_t new_size, int flags, ...)
{
	va_list args;
	void *to;

	va_start(args, flags);
	to = flags & MREMAP_FIXED ? va_arg(args, void *) : NULL;
	va_end(args);
	if (to && refusal && ++remaps >= first_refused && remaps - first_refused < refused) {
		errno = refusal;
		return MAP_FAILED;
	}
	if (stuck && buffer && (CUdeviceptr)from - buffer->base < buffer->size) {
		errno = ENOMEM;
		return MAP_FAILED;
	}
	return (void *)syscall(SYS_mremap, from, size, new_size, flags, to);
}

static void describe(void)
{
	bool dense = !strcmp(case_arg(0), "dense");

	gpu = gpu_open(0);
	source = mmap(NULL, TENSOR, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(source != MAP_FAILED);
	CHECK_LE(case_number(1), ARRAY_SIZE(ctx.tensors));
	for (; ctx.count < case_number(1); ctx.count++) {
		struct ggml_tensor *t = &ctx.tensors[ctx.count];

		snprintf(t->name, sizeof(t->name), "blk.%zu.ffn_up%s.weight", ctx.count,
			 dense ? "" : "_exps");
		t->type = GGML_TYPE_MXFP4;
		stand_in_set_shape(t, sizeof(u64), ROW, dense ? ROWS * EXPERTS : ROWS,
				   dense ? 1 : EXPERTS);
	}
}

static bool try_allocate(void)
{
	buffer = ggml_backend_alloc_ctx_tensors_from_buft(&ctx, ggml_backend_cuda_buffer_type(0));
	if (buffer)
		ggml_backend_buffer_set_usage(buffer, GGML_USAGE_WEIGHTS);
	return buffer;
}

static void allocate(void)
{
	describe();
	CHECK(try_allocate());
}

static void release(void)
{
	CU(cuMemFree_v2(buffer->base));
	free(buffer);
	buffer = NULL;
	for (size_t i = 0; i < ctx.count; i++)
		ctx.tensors[i].data = 0;
}

__attribute__((no_sanitize("thread"))) static void write_source(u64 seed)
{
	for (size_t i = 0; i < WORDS; i++)
		source[i] = gb_pattern_word(seed, i);
}

/* As llama.cpp does it. The seed is the tensor's number. */
static CUresult try_upload(size_t i)
{
	CUresult err;

	write_source(i);
	err = cuMemcpyHtoDAsync_v2(ctx.tensors[i].data, source, TENSOR, CU_STREAM_PER_THREAD);
	return err ? err : cuStreamSynchronize(CU_STREAM_PER_THREAD);
}

/* Backwards, so that a copy that ran over its end would spoil a tensor that is there already. */
static void upload_all(void)
{
	for (size_t i = ctx.count; i--;)
		CU(try_upload(i));
}

static void check_all(void)
{
	for (size_t i = 0; i < ctx.count; i++)
		gpu_compare(&gpu, ctx.tensors[i].data, TENSOR, i);
	CHECK(gpu_verdict(&gpu));
}

static size_t a_spilled_tensor(void)
{
	for (size_t i = 0; i < ctx.count; i++)
		if (gpu_bytes_in_ram(round_down(ctx.tensors[i].data, GRANULE), 7 * GRANULE) ==
		    7 * GRANULE)
			return i;
	FAIL("no tensor is wholly in RAM");
}

static void finish(void)
{
	check_all();
	release();
	gpu_close(&gpu);
}

static void loads(void)
{
	allocate();
	upload_all();
	finish();
}

/* Private pages would count against that limit, and leave the engine nothing. */
static void with_a_limit_on_data(void)
{
	struct rlimit limit = { (rlim_t)1 << 46, (rlim_t)1 << 46 };

	CHECK(!setrlimit(RLIMIT_DATA, &limit));
	loads();
}

static size_t crew_size(void)
{
	DIR *tasks = opendir("/proc/self/task");
	size_t count = 0;

	CHECK(tasks);
	for (struct dirent *entry; (entry = readdir(tasks));) {
		char path[300], name[32];
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
		file = fopen(path, "re");
		if (!file)
			continue;
		count += fgets(name, sizeof(name), file) && starts_with(name, GB_CREW_NAME);
		fclose(file);
	}
	closedir(tasks);
	return count;
}

static atomic_uint readers, deaf_readers;

/* Holds the first thread that reads the source until a second one does. */
static void meet(int unused)
{
	sigset_t blocked;

	(void)unused;
	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	deaf_readers += sigismember(&blocked, SIGTERM);
	readers++;
	for (int waited = 0; readers < 2 && waited < LONGEST_WAIT; waited++)
		usleep(1000);
	mprotect(source, TENSOR, PROT_READ | PROT_WRITE);
}

static void on_several_threads(void)
{
	struct sigaction action = { .sa_handler = meet }, before;
	CUdeviceptr start;
	cpu_set_t cpus;
	size_t i, skipped;

	CHECK(!sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		skip_case("needs two processors");
	allocate();
	upload_all();

	/* From the edge of a granule, so that no extent holds too little of it to share. */
	i = a_spilled_tensor();
	start = round_up(ctx.tensors[i].data, GRANULE);
	skipped = start - ctx.tensors[i].data;
	gpu_fill(&gpu, start, TENSOR - skipped, ctx.count);
	CU(cuCtxSynchronize());
	write_source(i);
	CHECK(!sigaction(SIGSEGV, &action, &before) && !mprotect(source, TENSOR, PROT_NONE));
	CU(cuMemcpyHtoD_v2(start, (char *)source + skipped, TENSOR - skipped));
	CHECK(!sigaction(SIGSEGV, &before, NULL));
	CHECK_GE(readers, 2);
	CHECK_GE(deaf_readers, readers - 1);

	for (int waited = 0; crew_size(); waited++, usleep(1000))
		CHECK_LE(waited, LONGEST_WAIT);
	finish();
}

static void without_threads(void)
{
	pthread_attr_t absurd;

	describe();
	CHECK(!pthread_attr_init(&absurd) && !pthread_attr_setstacksize(&absurd, SIZE_MAX / 4));
	CHECK(!pthread_setattr_default_np(&absurd) && !pthread_attr_destroy(&absurd));
	CHECK(try_allocate());
	upload_all();
	CHECK_EQ(crew_size(), 0);
	finish();
}

/* Queues on @stream a write and a read that must both come before the next upload. */
static void use_before(CUstream stream, CUdeviceptr tensor)
{
	struct gpu view = gpu;

	view.stream = stream;
	gpu_fill(&view, tensor, TENSOR, ctx.count);
	gpu_compare(&view, tensor, TENSOR, ctx.count);
}

static void in_stream_order(void)
{
	pthread_t thread;
	CUdeviceptr tensor;
	size_t i;

	allocate();
	upload_all();
	check_all();
	i = a_spilled_tensor();
	tensor = ctx.tensors[i].data;

	use_before(CU_STREAM_PER_THREAD, tensor);
	CU(try_upload(i));
	check_all();

	use_before(CU_STREAM_LEGACY, tensor);
	CU(try_upload(i));
	CU(cuCtxSynchronize());
	check_all();

	stall_begin(CU_STREAM_PER_THREAD);
	/* That is longer than the shim waits for a stream to catch up. */
	thread = stall_end_after(600);
	use_before(CU_STREAM_PER_THREAD, tensor);
	CU(try_upload(i));
	stall_finish(CU_STREAM_PER_THREAD);
	CHECK(!pthread_join(thread, NULL));
	finish();
}

static void *upload_every_other(void *first)
{
	u64 *own = malloc(TENSOR);

	CHECK(own);
	CU(cuCtxSetCurrent(gpu.ctx));
	for (size_t i = (size_t)first; i < ctx.count; i += 2) {
		for (size_t word = 0; word < WORDS; word++)
			own[word] = gb_pattern_word(i, word);
		CU(cuMemcpyHtoD_v2(ctx.tensors[i].data, own, TENSOR));
	}
	free(own);
	return NULL;
}

static void from_two_threads(void)
{
	pthread_t thread;

	allocate();
	CHECK(!pthread_create(&thread, NULL, upload_every_other, (void *)1));
	upload_every_other(NULL);
	CHECK(!pthread_join(thread, NULL));
	CU(cuCtxSynchronize());
	finish();
}

/* Whether the mapping at @addr has one of the VmFlags of smaps. */
static bool has_flag(CUdeviceptr addr, const char *flag)
{
	FILE *smaps = fopen("/proc/self/smaps", "re");
	bool inside = false, found = false;
	char line[512], *rest;

	CHECK(smaps);
	while (fgets(line, sizeof(line), smaps)) {
		CUdeviceptr start = strtoull(line, &rest, 16);

		if (*rest == '-')
			inside = start <= addr && addr < strtoull(rest + 1, NULL, 16);
		else if (inside && starts_with(line, "VmFlags:"))
			found = strstr(line, flag);
	}
	fclose(smaps);
	return found;
}

static void in_huge_pages(void)
{
	if (access("/sys/kernel/mm/transparent_hugepage", F_OK))
		skip_case("the kernel has no transparent huge pages");
	allocate();
	upload_all();
	CHECK(has_flag(ctx.tensors[a_spilled_tensor()].data, " hg"));
	finish();
}

/* If a child shared the pages, the CPU's next write would go to a copy that the GPU never sees. */
static void beside_a_child(void)
{
	int status, gone[2];
	void *page;
	pid_t child;
	char byte;

	allocate();
	upload_all();
	page = (void *)round_up(ctx.tensors[a_spilled_tensor()].data, GRANULE);
	CHECK(!pipe(gone));
	child = fork();
	if (!child) {
		close(gone[1]);
		_exit(read(gone[0], &byte, 1) || !msync(page, GRANULE, MS_ASYNC));
	}
	upload_all();
	close(gone[1]);
	CHECK(waitpid(child, &status, 0) == child);
	CHECK_EQ(status, 0);
	finish();
}

static void on_an_old_kernel(void)
{
	refusal = EINVAL;
	first_refused = 1;
	refused = SIZE_MAX;
	loads();
	CHECK_EQ(remaps, 1);
}

/* The simulator's kernels can read memory that a GPU could not, so the driver is asked too. */
static void check_reachable(void)
{
	size_t size = round_up(buffer->size, GRANULE);

	check_all();
	CHECK_EQ(gpu_bytes_in_ram(buffer->base, size) + gpu_bytes_on(0, buffer->base, size), size);
}

/*
 * Weights leave VRAM for hotter allocations and come back, so each kind of mremap is made. Returns
 * how many bytes came back.
 */
static size_t load_and_move(void)
{
	CUdeviceptr hot[6] = { 0 };
	size_t in_ram;

	if (!try_allocate())
		return 0;
	upload_all();
	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		cuMemAlloc_v2(&hot[i], GRANULE);
	check_reachable();
	in_ram = gpu_bytes_in_ram(buffer->base, buffer->size);
	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		CU(cuMemFree_v2(hot[i]));
	check_reachable();
	in_ram = sub_floor(in_ram, gpu_bytes_in_ram(buffer->base, buffer->size));
	release();
	return in_ram;
}

static void pages_cannot_leave(void)
{
	describe();
	stuck = true;
	CHECK_EQ(load_and_move(), 0);
}

/* These two print how many calls they failed in turn. */
static void each_remap_fails(void)
{
	size_t objects;

	describe();
	CHECK(load_and_move());
	objects = sim_live_objects();
	refusal = ENOMEM;
	refused = 1;
	do {
		first_refused++;
		remaps = 0;
		load_and_move();
		CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
		CHECK_EQ(sim_live_objects(), objects);
	} while (remaps >= first_refused);
	printf("%zu\n", first_refused - 1);
}

/* An upload may fail, but one that succeeds has arrived. */
static void each_call_of_an_upload_fails(void)
{
	unsigned long nth = 0;
	size_t i;

	allocate();
	upload_all();
	i = a_spilled_tensor();
	do {
		CUresult err;

		gpu_fill(&gpu, ctx.tensors[i].data, TENSOR, ctx.count);
		CU(cuCtxSynchronize());
		sim_fail_at(++nth, false);
		err = try_upload(i);
		sim_fail_at(0, false);
		CHECK(err || gpu_holds(&gpu, ctx.tensors[i].data, TENSOR, i));
	} while (sim_failures_injected() == nth);
	printf("%lu\n", nth - 1);
	finish();
}

/* For a look from outside. Each line of input is a step: 'u'pload, 'l'aunch, 'f'ree, 'a'llocate. */
static void by_steps(void)
{
	size_t uploaded = 0;
	char line[16];

	allocate();
	while (fgets(line, sizeof(line), stdin)) {
		if (*line == 'u')
			CU(try_upload(uploaded++ % ctx.count));
		if (*line == 'l')
			gpu_fill(&gpu, gpu.verdict, 0, 0);
		if (*line == 'f')
			release();
		if (*line == 'a')
			CHECK(try_allocate());
		printf("%zu\n", TENSOR);
		CHECK(!fflush(stdout));
	}
}

static const struct test_case cases[] = {
	CASE(loads),
	CASE(on_several_threads),
	CASE(without_threads),
	CASE(in_stream_order),
	CASE(from_two_threads),
	CASE(in_huge_pages),
	CASE(beside_a_child),
	CASE(on_an_old_kernel),
	CASE(with_a_limit_on_data),
	CASE(pages_cannot_leave),
	CASE(each_remap_fails),
	CASE(each_call_of_an_upload_fails),
	CASE(by_steps),
};

TEST_MAIN(cases)
