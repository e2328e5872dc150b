/*
 * A model whose experts arrive after their uploads have returned. The shim's reads of its file can
 * be held back, so whatever overtook them would find nothing there.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/gpu.h"
#include "step.h"

#define TOKEN ((struct step_shape){ .ids = 4 })
#define USED ((size_t)LAYERS * PARTS)
#define BALLAST 18
#define BALLAST_SIZE (8 * MiB)
#define PATH "model"
/* So that no tensor is where it is in the buffer, or starts on a page. */
#define HEADER 4321

/* In milliseconds. The first is for what must happen sooner or later. */
#define LONGEST_WAIT 60000
#define HOLD 300

static struct gpu gpu;
static struct model *model;
static size_t file_size;

/* Reads that reach this far into the file wait. Then they fail with @read_error, unless it is 0. */
static atomic_size_t held_from = SIZE_MAX;
static atomic_int read_error, waiting;
static atomic_size_t bytes_read;

GB_EXPORT ssize_t pread(int fd, void *to, size_t size, off_t at)
{
	typeof(&pread) real = dlsym(RTLD_NEXT, "pread");

	if (at < HEADER)
		return real(fd, to, size, at);
	waiting++;
	for (int waited = 0; at + size > held_from; waited++, usleep(1000))
		CHECK_LE(waited, LONGEST_WAIT);
	waiting--;
	bytes_read += size;
	errno = read_error;
	return errno ? -1 : real(fd, to, size, at);
}

/* A small machine gets a crew of several too, unless it is to have @one_processor. */
static atomic_bool one_processor;

GB_EXPORT int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
	CPU_ZERO_S(size, set);
	if (!one_processor && syscall(SYS_sched_getaffinity, pid, size, set) < 0)
		return -1;
	for (int cpu = 0; CPU_COUNT_S(size, set) < (one_processor ? 1 : 4); cpu++)
		CPU_SET_S(cpu, size, set);
	return 0;
}

static size_t place_of(const struct ggml_tensor *t)
{
	return HEADER + (t->data - model->buffer->base);
}

static void release(void)
{
	held_from = SIZE_MAX;
}

static void *release_later(void *unused)
{
	usleep(HOLD * 1000);
	release();
	return unused;
}

static void release_soon(void)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, release_later, NULL) && !pthread_detach(thread));
}

static void await_reader(void)
{
	for (int waited = 0; !waiting; waited++, usleep(1000))
		CHECK_LE(waited, LONGEST_WAIT);
}

static void add_ballast(size_t count, size_t unit)
{
	for (size_t layer = LAYERS; layer < LAYERS + count; layer++) {
		struct ggml_tensor *t = &model->ctx.tensors[model->ctx.count++];

		snprintf(t->name, sizeof(t->name), "blk.%zu.ffn_up_exps.weight", layer);
		t->type = GGML_TYPE_MXFP4;
		stand_in_set_shape(t, unit, BALLAST_SIZE / EXPERTS / 256 / unit, 256, EXPERTS);
	}
}

/* Its last tensors are never uploaded or used, and make it large enough to be late. */
static void allocate_with(unsigned int flags, size_t unit)
{
	model = model_describe(MODEL_MOE | flags);
	add_ballast(BALLAST, unit);
	CHECK(model_try_allocate(model, ggml_backend_cuda_buffer_type(0), MODEL_EMPTY | flags, 1));
}

static void set_age(time_t seconds)
{
	struct timespec then = { time(NULL) - seconds, 0 };

	CHECK(!utimensat(AT_FDCWD, PATH, (struct timespec[]){ then, then }, 0));
}

static void write_file(void)
{
	size_t size = place_of(&model->ctx.tensors[USED]) - HEADER;
	int fd = open(PATH, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	file_size = HEADER + model->buffer->size;
	CHECK_EQ(pwrite(fd, model->shadow, size, HEADER), size);
	CHECK(!ftruncate(fd, (off_t)file_size) && !close(fd));
	set_age(60);
}

static char *map_file(int sharing)
{
	int fd = open(PATH, O_RDONLY);
	char *mapping = mmap(NULL, file_size, PROT_READ, sharing, fd, 0);

	CHECK(mapping != MAP_FAILED && !close(fd));
	return mapping;
}

/* As llama.cpp does it. The tiled kernel reads past a tensor, so the gaps are filled too. */
static void upload_from(char *mapping)
{
	for (size_t i = 0; i < USED; i++) {
		const struct ggml_tensor *t = &model->ctx.tensors[i];

		CU(cuMemcpyHtoDAsync_v2(t->data, mapping + place_of(t), t[1].data - t->data,
					CU_STREAM_PER_THREAD));
		CU(cuStreamSynchronize(CU_STREAM_PER_THREAD));
	}
	CHECK(!munmap(mapping, file_size));
}

static void open_gpu(void)
{
	if (!gpu.ctx)
		gpu = gpu_open(0);
}

static void prepare(unsigned int flags)
{
	open_gpu();
	allocate_with(flags, 16);
	write_file();
}

/* Returns with the experts from @layer on still to be read. */
static void load_up_to(int layer, unsigned int flags)
{
	prepare(flags);
	held_from = place_of(model->parts[layer][GATE]);
	upload_from(map_file(MAP_SHARED));
	await_reader();
}

static void run_steps(struct step_shape shape, int times)
{
	struct step *step = step_new(model, shape);

	step_run(step, NULL, times);
	step_free(step);
}

static void check_tensor(const struct ggml_tensor *t, CUdeviceptr at)
{
	char *bytes = malloc(ggml_nbytes(t));

	CHECK(bytes);
	CU(cuMemcpyDtoH_v2(bytes, at, ggml_nbytes(t)));
	CHECK(!memcmp(bytes, model_shadow(model, t->data), ggml_nbytes(t)));
	free(bytes);
}

static void finish(void)
{
	for (size_t i = 0; i < USED; i++)
		check_tensor(&model->ctx.tensors[i], model->ctx.tensors[i].data);
	model_free(model);
	gpu_close(&gpu);
}

static void first_layers_run_early(void)
{
	struct step *step;
	size_t all;

	load_up_to(LAYERS - 1, 0);
	step = step_new(model, TOKEN);
	all = step->count;
	step->count = all / LAYERS * (LAYERS - 2);
	step_run(step, NULL, 1);
	CHECK(waiting);

	release_soon();
	step->count = all;
	step_run(step, NULL, 3);
	step_free(step);
	finish();
}

static void by_steps(struct step_shape shape)
{
	struct step *step = step_new(model, shape);
	CUgraphExec graph;

	release_soon();
	graph = strcmp(case_arg(0), "graph") ? NULL : step_capture(step);
	step_run(step, graph, 2);
	if (graph)
		CU(cuGraphExecDestroy(graph));
	step_free(step);
}

static void a_step_waits(void)
{
	const char *kind = case_arg(0);

	load_up_to(2, strcmp(kind, "uncertified") ? 0 : MODEL_UNCERTIFIED);
	if (!strcmp(kind, "unreadable"))
		sim_hide_kernels(true);
	by_steps((struct step_shape){ .ids = 4,
				      .batch = !strcmp(kind, "prompt"),
				      .unseen = !strcmp(kind, "unseen"),
				      .layout = strcmp(kind, "packed") ? LAYOUT_LISTED :
									 LAYOUT_PACKED });
	finish();
}

static int read_past_the_end(void *tensor)
{
	gpu_compare(&gpu, ((struct ggml_tensor *)tensor)->data, BALLAST_SIZE + 512, 1);
	return 0;
}

/* The first tensor ends with an extent, and the next is still to be read. */
static void what_follows_a_tensor_is_waited_for(void)
{
	struct ggml_tensor *first;
	struct graph *graph = graph_new();
	int fd = creat(PATH, 0600);

	open_gpu();
	model = model_describe(MODEL_DENSE);
	model->ctx.count = 0;
	add_ballast(2 * BALLAST, 16);
	CHECK(model_try_allocate(model, ggml_backend_cuda_buffer_type(0), MODEL_EMPTY, 1));
	first = model->ctx.tensors;
	file_size = HEADER + 2 * BALLAST_SIZE;
	for (size_t i = 0; i < 2 * BALLAST_SIZE / sizeof(u64); i++)
		((u64 *)model->shadow)[i] = gb_pattern_word(1, i);
	CHECK(pwrite(fd, model->shadow, 2 * BALLAST_SIZE, HEADER) > 0 && !close(fd));
	set_age(60);
	held_from = HEADER + BALLAST_SIZE;
	CU(cuMemcpyHtoD_v2(first->data, map_file(MAP_SHARED) + HEADER, 2 * BALLAST_SIZE));

	release_soon();
	graph_node(graph, GGML_OP_MUL_MAT, graph_tensor(graph, GGML_TYPE_F32, 0, 1, 1), first, NULL,
		   NULL);
	CU(graph_compute(graph, NULL, read_past_the_end, first));
	CHECK(gpu_verdict(&gpu));
	model_free(model);
	gpu_close(&gpu);
}

static const struct ggml_tensor *last_experts(void)
{
	return model->parts[LAYERS - 1][UP];
}

/* The graph was captured before the uploads, so only its launch can wait. */
static void an_earlier_graph_waits(void)
{
	CUdeviceptr copy, addr;
	CUgraphExec graph;

	prepare(0);
	addr = model->buffer->base;
	copy = gpu_alloc(MiB);
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemsetD8Async(copy, 0, MiB, gpu.stream));
	graph = gpu_instantiate(gpu.stream);
	held_from = 0;
	upload_from(map_file(MAP_SHARED));
	await_reader();
	release_soon();
	CU(cuGraphLaunch(graph, gpu.stream));
	CHECK_EQ(held_from, SIZE_MAX);
	CHECK_GE(gpu_bytes_in_ram(addr, model->buffer->size), 200 * MiB);
	CU(cuGraphExecDestroy(graph));
	CU(cuMemFree_v2(copy));
	finish();
}

static void a_copy_waits(void)
{
	const struct ggml_tensor *t;
	CUdeviceptr copy;

	load_up_to(0, 0);
	t = last_experts();
	copy = gpu_alloc(ggml_nbytes(t));
	release_soon();
	if (!strcmp(case_arg(0), "on_the_gpu")) {
		CU(cuMemcpyDtoD_v2(copy, t->data, ggml_nbytes(t)));
		check_tensor(t, copy);
	} else {
		check_tensor(t, t->data);
	}
	CU(cuMemFree_v2(copy));
	finish();
}

/* What is written later must not be written over by the file's bytes. */
static void a_later_write_wins(void)
{
	const struct ggml_tensor *t, *other;
	unsigned char *bytes;

	load_up_to(0, 0);
	t = last_experts();
	other = model->parts[1][UP];
	bytes = model_shadow(model, t->data);
	if (!strcmp(case_arg(0), "file")) {
		char *mapping = map_file(MAP_SHARED);

		memcpy(bytes, model_shadow(model, other->data), ggml_nbytes(t));
		CU(cuMemcpyHtoD_v2(t->data, mapping + place_of(other), ggml_nbytes(t)));
		CHECK(!munmap(mapping, file_size));
		release();
	} else {
		memset(bytes, 7, ggml_nbytes(t));
		release_soon();
		CU(strcmp(case_arg(0), "memset") ? cuMemcpyHtoD_v2(t->data, bytes, ggml_nbytes(t)) :
						   cuMemsetD8_v2(t->data, 7, ggml_nbytes(t)));
	}
	finish();
}

/* They return while the reads are held, and take effect in the order of their calls. */
static void zeros_are_put_off_too(void)
{
	const struct ggml_tensor *t, *first;

	prepare(0);
	held_from = 0;
	first = model->parts[0][UP];
	t = last_experts();
	CU(cuMemsetD8_v2(first->data, 0, ggml_nbytes(first)));
	upload_from(map_file(MAP_SHARED));
	await_reader();
	/* From the layer before, so that some of it is in VRAM. */
	first = model->parts[LAYERS - 2][DOWN];
	memset(model_shadow(model, first->data + 1), 0, t->data + 100 - first->data);
	CU(cuMemsetD8Async(first->data + 1, 0, t->data + 100 - first->data, gpu.stream));
	CU(cuStreamSynchronize(gpu.stream));
	release();
	finish();
}

/* The model spills only because of @rival, and the first launch after its free moves all in. */
static void a_move_waits(void)
{
	CUdeviceptr rival;
	struct step *step;

	open_gpu();
	rival = gpu_alloc(300 * MiB);
	load_up_to(2, 0);
	step = step_new(model, TOKEN);
	CU(cuMemFree_v2(rival));
	release_soon();
	step_run(step, NULL, 1);
	CHECK_EQ(gpu_bytes_in_ram(model->buffer->base, model->buffer->size), 0);
	step_free(step);
	finish();
}

static void another_model_is_served(void)
{
	struct model *first;
	struct step *step;
	CUgraphExec graph;

	open_gpu();
	first = model_load(MODEL_MOE, 2);
	step = step_new(first, TOKEN);
	step_run(step, NULL, 1);
	load_up_to(0, 0);
	step_run(step, NULL, 2);
	graph = step_capture(step);
	CHECK(waiting);
	release();
	step_run(step, graph, 1);
	CU(cuGraphExecDestroy(graph));
	step_free(step);
	run_steps(TOKEN, 2);
	model_free(first);
	finish();
}

/* With no call that would wait for them, the ballast included. */
static void all_arrive_by_themselves(void)
{
	CUresult (*ask)(void *, CUpointer_attribute, CUdeviceptr);
	unsigned int type;
	size_t files;

	prepare(0);
	files = open_files();
	upload_from(map_file(MAP_SHARED));
	ask = gpu_unhooked("cuPointerGetAttribute");
	for (size_t at = 0, waited = 0; at < model->buffer->size; at += GRANULE)
		for (; ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, model->buffer->base + at);
		     usleep(1000))
			CHECK_LE(waited++, LONGEST_WAIT);
	CHECK_GE(bytes_read, 100 * MiB);
	run_steps(TOKEN, 1);
	CHECK_EQ(open_files(), files);
	finish();
}

static void ends_meanwhile(void)
{
	load_up_to(0, 0);
	if (!strcmp(case_arg(0), "exit"))
		return;
	release_soon();
	if (!strcmp(case_arg(0), "reset")) {
		CU(cuDevicePrimaryCtxReset_v2(0));
		model->buffer->base = 0;
	} else {
		gpu_close(&gpu);
	}
	model_free(model);
	CHECK(!truncate(PATH, 0));
	usleep(HOLD * 1000);
	CHECK(!waiting);
}

static void beside_a_child(void)
{
	int status;
	pid_t child;

	load_up_to(0, 0);
	child = fork();
	if (!child) {
		cuMemsetD8_v2(last_experts()->data, 0, 1);
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child);
	CHECK_EQ(status, 0);
	release();
	finish();
}

/* The caller knows which of these are to stop the program. */
static void the_file_is(void)
{
	const char *fate = case_arg(0);

	load_up_to(0, 0);
	if (!strcmp(fate, "written")) {
		int fd = open(PATH, O_WRONLY);

		CHECK(pwrite(fd, "text", 4, (off_t)place_of(last_experts())) == 4 && !close(fd));
	} else if (!strcmp(fate, "truncated")) {
		CHECK(!truncate(PATH, HEADER));
	} else if (!strcmp(fate, "replaced")) {
		CHECK(!close(creat("other", 0600)) && !rename("other", PATH));
	} else if (!strcmp(fate, "closed")) {
		for (int fd = STDERR_FILENO + 1; fd < 256; fd++) {
			struct stat file;

			if (!fstat(fd, &file) && (size_t)file.st_size == file_size)
				close(fd);
		}
	} else {
		read_error = EIO;
	}
	release();
	run_steps(TOKEN, 1);
	finish();
}

/* Each upload has to be made within its call, as the file's bytes are then changed. */
static void unclear(void)
{
	const char *what = case_arg(0);
	char *mapping;
	int fd;

	open_gpu();
	one_processor = !strcmp(what, "one_processor");
	allocate_with(0, strcmp(what, "floats") ? 16 : 2);
	write_file();
	/* A write so soon after the last could leave its date as it is. */
	if (!strcmp(what, "fresh"))
		set_age(-LONGEST_WAIT);
	mapping = map_file(strcmp(what, "private") ? MAP_SHARED : MAP_PRIVATE);
	fd = open(PATH, O_WRONLY);
	CHECK(strcmp(what, "deleted") != 0 || !unlink(PATH));
	upload_from(mapping);
	CHECK(!ftruncate(fd, 0) && !close(fd));
	run_steps(TOKEN, 1);
	CHECK_EQ(bytes_read, 0);
	finish();
}

/* SIM_FAIL_CALL says which call is refused. */
static void refused_once(void)
{
	load_up_to(0, 0);
	sim_fail_at(1, false);
	release();
	check_tensor(last_experts(), last_experts()->data);
	CHECK_EQ(sim_failures_injected(), 1);
	run_steps(TOKEN, 2);
	finish();
}

static void refused_for_a_while(void)
{
	const struct ggml_tensor *t;
	char byte;

	load_up_to(0, 0);
	t = last_experts();
	sim_fail_at(1, true);
	release();
	CHECK_EQ(cuMemcpyDtoH_v2(&byte, t->data + ggml_nbytes(t) / 2, 1), CUDA_ERROR_OUT_OF_MEMORY);
	sim_fail_at(0, false);
	run_steps(TOKEN, 2);
	finish();
}

/* For a look from outside. A line of input that starts with 'r' lets the reads go on. */
static void watched(void)
{
	char line[16];

	load_up_to(LAYERS / 2, 0);
	while (fgets(line, sizeof(line), stdin)) {
		if (*line == 'r')
			release();
		printf("%zu\n", place_of(&model->ctx.tensors[USED]));
		CHECK(!fflush(stdout));
	}
}

static const struct test_case cases[] = {
	CASE(first_layers_run_early),
	CASE(a_step_waits),
	CASE(what_follows_a_tensor_is_waited_for),
	CASE(an_earlier_graph_waits),
	CASE(a_copy_waits),
	CASE(a_later_write_wins),
	CASE(zeros_are_put_off_too),
	CASE(a_move_waits),
	CASE(another_model_is_served),
	CASE(all_arrive_by_themselves),
	CASE(ends_meanwhile),
	CASE(beside_a_child),
	CASE(the_file_is),
	CASE(unclear),
	CASE(refused_once),
	CASE(refused_for_a_while),
	CASE(watched),
};

TEST_MAIN(cases)
