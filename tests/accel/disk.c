/* What only a model on disk can meet. tests/test_disk.py runs the cases of paths.c there too. */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/gpu.h"
#include "common/random.h"
#include "common/stall.h"
#include "greenboost.h"
#include "libs/blas.h"
#include "step.h"

#define TOKEN ((struct step_shape){ .ids = 4 })
#define FILE_NAME "model.bin"
/* As in a GGUF file, no tensor starts on a sector. */
#define HEADER 1184

static bool is_mapped(CUdeviceptr addr)
{
	typeof(&cuPointerGetAttribute) ask = gpu_unhooked("cuPointerGetAttribute");
	unsigned int type = 0;

	return !ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr) && type;
}

/* The middle of a tensor that is on disk. */
static CUdeviceptr on_disk(const struct model *model)
{
	for (int layer = LAYERS; layer--;) {
		const struct ggml_tensor *t = model_large(model, layer);
		CUdeviceptr middle = t->data + ggml_nbytes(t) / 2;

		if (!is_mapped(middle))
			return middle;
	}
	FAIL("no tensor is on disk");
}

static void check_step(const struct model *model, bool graph)
{
	struct step *step = step_new(model, TOKEN);

	step_run(step, graph ? step_capture(step) : NULL, 2);
	step_free(step);
}

static void check_contents(const struct model *model)
{
	unsigned char *bytes = malloc(model->buffer->size);

	CHECK(bytes);
	CU(cuMemcpyDtoH_v2(bytes, model->buffer->base, model->buffer->size));
	CHECK(!memcmp(bytes, model->shadow, model->buffer->size));
	free(bytes);
}

/* In KiB, of the one mapping of the model file. */
static size_t recently_used(void)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	char line[PATH_MAX];

	CHECK(smaps);
	while (fgets(line, sizeof(line), smaps) && !strstr(line, FILE_NAME))
		;
	while (!starts_with(line, "Referenced:"))
		CHECK(fgets(line, sizeof(line), smaps));
	fclose(smaps);
	return strtoul(line + strlen("Referenced:"), NULL, 10);
}

static size_t used_after_upload;

/* Uploads each tensor from a mapping of a file, and then unmaps that, as llama.cpp does. */
static struct model *start_from_file(int flags)
{
	struct model *model = model_start(MODEL_EMPTY);
	size_t size = model->buffer->size;
	int fd = open(FILE_NAME, O_RDWR | O_CREAT, 0600);
	char *mapping;

	CHECK_EQ(pwrite(fd, model->shadow, size, HEADER), size);
	CHECK(!close(fd));
	fd = open(FILE_NAME, O_RDONLY);
	mapping = mmap(NULL, HEADER + size, PROT_READ, flags, fd, 0);
	CHECK(mapping != MAP_FAILED && !close(fd));
	for (size_t i = 0; i < model->ctx.count; i++) {
		CUdeviceptr start = model->ctx.tensors[i].data, base = model->buffer->base;
		CUdeviceptr end =
			i + 1 < model->ctx.count ? model->ctx.tensors[i + 1].data : base + size;

		CU(cuMemcpyHtoD_v2(start, mapping + HEADER + (start - base), end - start));
	}
	CU(cuCtxSynchronize());
	used_after_upload = recently_used();
	CHECK(!munmap(mapping, HEADER + size));
	return model;
}

static void from_a_file(void)
{
	struct model *model =
		start_from_file(strcmp(case_arg(1), "private") ? MAP_SHARED : MAP_PRIVATE);

	CHECK(!unlink(FILE_NAME));
	check_step(model, true);
	check_contents(model);
	model_free(model);
}

/* With or without a disk. */
static void uploaded_pages_go_cold(void)
{
	struct model *model = start_from_file(MAP_SHARED);

	printf("%zu\n", 100 * used_after_upload * KiB / model->buffer->size);
	model_free(model);
}

/* Changes one byte in every sector, through a mapping, and leaves the size and time as they were.
 */
static void rewrite_file(void)
{
	int fd = open(FILE_NAME, O_RDWR);
	struct stat file;
	char *bytes;

	CHECK(!fstat(fd, &file));
	bytes = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(bytes != MAP_FAILED);
	for (size_t at = 0; at < (size_t)file.st_size; at += 4 * KiB)
		bytes[at]++;
	CHECK(!futimens(fd, (struct timespec[]){ file.st_atim, file.st_mtim }));
}

/* The shim is to end the process before the step has a result. */
static void file_spoiled(void)
{
	struct model *model = start_from_file(MAP_SHARED);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);

	if (!strcmp(case_arg(1), "truncated"))
		CHECK(!truncate(FILE_NAME, HEADER));
	else
		rewrite_file();
	step_run(step, graph, 1);
	FAIL("the step ran");
}

static size_t some_size(uint64_t *random)
{
	return 1 + random_below(random, (size_t)1 << random_below(random, 24));
}

static void copy_rows(const struct model *model, CUdeviceptr to, size_t size, uint64_t *random)
{
	size_t pitch = 1 + size / 7, width = 1 + random_below(random, pitch);
	unsigned char *rows = malloc(size);
	CUDA_MEMCPY2D copy = { .srcMemoryType = CU_MEMORYTYPE_HOST,
			       .srcHost = rows,
			       .srcPitch = width,
			       .dstMemoryType = CU_MEMORYTYPE_DEVICE,
			       .dstDevice = to,
			       .dstPitch = pitch,
			       .WidthInBytes = width,
			       .Height = size / pitch };

	CHECK(rows);
	memcpy(rows, model->shadow, size);
	CU(cuMemcpy2DUnaligned_v2(&copy));
	for (size_t row = 0; row < copy.Height; row++)
		memcpy(model_shadow(model, to + row * pitch), rows + row * width, width);
	free(rows);
}

static void write_somewhere(const struct model *model, CUstream stream, uint64_t *random)
{
	size_t size = some_size(random), half = model->buffer->size / 2;
	size_t first = random_below(random, 2) * half;
	CUdeviceptr to = model->buffer->base + first + random_below(random, half - size);
	CUdeviceptr from = model->buffer->base + (half - first) + random_below(random, half - size);
	unsigned short value = (unsigned short)random_next(random);

	switch (random_below(random, 4)) {
	case 0:
		memcpy(model_shadow(model, to), model_shadow(model, from), size);
		CU(cuMemcpyDtoDAsync_v2(to, from, size, stream));
		break;
	case 1:
		memcpy(model_shadow(model, to), model_shadow(model, from), size);
		CU(cuMemcpyHtoDAsync_v2(to, model_shadow(model, to), size, stream));
		break;
	case 2:
		to -= to % 2;
		for (size_t i = 0; i < size / 2; i++)
			memcpy(model_shadow(model, to + 2 * i), &value, sizeof(value));
		CU(cuMemsetD16Async(to, value, size / 2, stream));
		break;
	default:
		copy_rows(model, to, size, random);
	}
	CU(cuCtxSynchronize());
}

/* Over seams, over what the model file holds, and over what is cached in RAM and in VRAM. */
static void random_writes(void)
{
	struct model *model = start_from_file(MAP_SHARED);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);
	uint64_t random = case_number(1);

	for (int round = 0; round < 3; round++) {
		step_run(step, graph, 1);
		for (int i = 0; i < 30; i++)
			write_somewhere(model, step->stream, &random);
	}
	step_run(step, NULL, 1);
	check_contents(model);
	step_free(step);
	model_free(model);
}

/* Between the disk and memory of every kind. Most read what an earlier one has written. */
static void copies_behind_a_stall(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	size_t size = 10 * MiB, small = 3 * KiB;
	CUdeviceptr first = model->buffer->base + MiB, disk = on_disk(model);
	CUdeviceptr last = model->buffer->base + model->buffer->size - size,
		    vram = gpu_alloc(small);
	unsigned char *pinned, pageable[KiB];

	CU(cuMemHostAlloc((void **)&pinned, small, 0));
	step_run(step, NULL, 1);
	memset(pageable, 1, KiB);
	stall_begin(step->stream);
	CU(cuMemcpyHtoDAsync_v2(disk, pageable, KiB, step->stream));
	memset(pageable, 0, KiB);
	CU(cuMemsetD8Async(disk + KiB, 2, KiB, step->stream));
	CU(cuMemcpyHtoDAsync_v2(disk + 2 * KiB, pinned, KiB, step->stream));
	CU(cuMemcpyDtoDAsync_v2(vram, disk, small, step->stream));
	CU(cuMemcpyDtoDAsync_v2(disk + small, vram, small, step->stream));
	CU(cuMemcpyDtoHAsync_v2(pinned, disk + small, small, step->stream));
	CU(cuMemcpyDtoDAsync_v2(first, last, size, step->stream));
	memset(pinned, 3, small);
	stall_finish(step->stream);

	for (size_t i = 0; i < 2 * small; i++)
		*model_shadow(model, disk + i) = (unsigned char)(1 + i % small / KiB);
	CHECK(!memcmp(pinned, model_shadow(model, disk), small));
	memcpy(model_shadow(model, first), model_shadow(model, last), size);
	step_run(step, NULL, 1);
	check_contents(model);
	step_free(step);
	model_free(model);
}

static CUresult bump(const struct step *step, CUdeviceptr addr)
{
	u32 size = 1;

	return cuLaunchKernel(step->bump, 1, 1, 1, 1, 1, 1, 0, step->stream,
			      (void *[]){ &addr, &size }, NULL);
}

/* A graph that was made while the tensor was on disk sees what the kernel wrote. */
static void recalled(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .batch = true });
	CUgraphExec graph = step_capture(step);
	CUdeviceptr addr = on_disk(model);

	step_run(step, graph, 1);
	for (int i = 0; i < 2000; i++) {
		CU(bump(step, addr + i));
		++*model_shadow(model, addr + i);
	}
	CHECK(is_mapped(addr));
	step_run(step, graph, 2);
	step_run(step, NULL, 1);
	check_contents(model);
	step_free(step);
	model_free(model);
}

static void refusals(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUdeviceptr addr = round_down(on_disk(model), 8);

	CHECK_EQ(cuStreamWriteValue32_v2(step->stream, addr, 1, 0), CUDA_ERROR_NOT_SUPPORTED);
	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK_EQ(cuMemsetD8Async(addr, 1, 1, step->stream), CUDA_ERROR_NOT_SUPPORTED);
	CHECK_EQ(bump(step, addr), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	step_launch(step);
	step_run(step, gpu_instantiate(step->stream), 1);
	check_contents(model);
	step_free(step);
	model_free(model);
}

/* No graph is shown, and memory cannot hold all that the kernels read. */
static void too_much_to_recall(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4, .unseen = true });

	step_choose(step);
	CHECK_EQ(step_try_launch(step, 0, step->count, step->stream), CUDA_ERROR_OUT_OF_MEMORY);
	step_free(step);
	check_contents(model);
	check_step(model, false);
	model_free(model);
}

static void unseen_access_faults(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);

	step_run(step, NULL, 1);
	step_scribble(step, (struct scribble){ on_disk(model) - GiB * 1024, GiB * 1024, 1 });
	CHECK_EQ(cuStreamSynchronize(step->stream), CUDA_ERROR_ILLEGAL_ADDRESS);
	_exit(EXIT_SUCCESS);
}

/* What comes after the weights takes RAM from their cache, which gets it back. */
static void cache_yields(void)
{
	struct gpu gpu = gpu_open(0);
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);
	size_t size = case_number(1) * MiB;
	CUdeviceptr late;

	step_run(step, graph, 2);
	late = gpu_alloc(size);
	gpu_fill(&gpu, late, size, 5);
	step_run(step, graph, 2);
	CHECK(gpu_holds(&gpu, late, size, 5));
	CU(cuMemFree_v2(late));
	step_run(step, graph, 2);
	step_free(step);
	model_free(model);
}

/* So does RAM that the program pins for itself, or asks for by name. */
static void cache_yields_to_ram(void)
{
	void *api = dlopen(case_arg(2), RTLD_NOW);
	typeof(&greenboost_alloc) alloc = dlsym(api, "greenboost_alloc");
	typeof(&greenboost_free) release = dlsym(api, "greenboost_free");
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);
	const struct greenboost_buffer *buffer;
	size_t size = case_number(1) * MiB;
	void *pinned;

	CHECK(alloc && release);
	step_run(step, graph, 1);
	CU(cuMemHostAlloc(&pinned, size, 0));
	step_run(step, graph, 1);
	CU(cuMemFreeHost(pinned));
	step_run(step, graph, 1);
	CHECK_EQ(alloc(&buffer, 0, GREENBOOST_RAM, size, 0), 0);
	step_run(step, graph, 1);
	CHECK_EQ(release(buffer), 0);
	step_free(step);
	model_free(model);
}

/* The buffers through which the disk is read are made at the first launch, and must find room. */
static void memory_filled_first(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .batch = true });
	CUdeviceptr addr;

	while (!cuMemAlloc_v2(&addr, 2 * GRANULE))
		;
	step_run(step, NULL, 1);
	step_free(step);
	check_step(model, true);
}

/* Of each layer's last matrix or experts, the first @size bytes after @offset go through cuBLAS. */
static void multiply_each_layer(const struct model *model, size_t offset, size_t size)
{
	typeof(&cublasSgemm_v2) sgemm = dlsym(RTLD_DEFAULT, "cublasSgemm_v2");
	struct blas_handle handle = { .stream = gpu_stream() };
	CUdeviceptr input = gpu_alloc(sizeof(float)), output = gpu_alloc(size + sizeof(float));
	int rows = (int)(size / sizeof(float));
	unsigned char *found = malloc(size);

	CHECK(sgemm && found);
	for (int layer = 0; layer < LAYERS; layer++) {
		CUdeviceptr a = model_large(model, layer)->data + offset;

		CHECK(!sgemm(&handle, 0, 0, rows, 1, 1, NULL, a, rows, input, 1, NULL, output,
			     rows));
		CHECK(is_mapped(a + size / 2) || handle.a != a);
		CU(cuMemcpyDtoHAsync_v2(found, output, size, handle.stream));
		CU(cuStreamSynchronize(handle.stream));
		CHECK(!memcmp(found, model_shadow(model, a), size));
	}
	free(found);
	CU(cuMemFree_v2(input));
	CU(cuMemFree_v2(output));
	CU(cuStreamDestroy_v2(handle.stream));
}

/* An operand starts in memory and ends on disk, or is all there. The step has filled the caches. */
static void through_cublas(void)
{
	struct model *model = start_from_file(MAP_SHARED);
	CUdeviceptr addr = on_disk(model);

	CHECK(dlopen(case_arg(1), RTLD_NOW | RTLD_GLOBAL));
	check_step(model, false);
	multiply_each_layer(model, 0, case_number(2) * KiB);
	multiply_each_layer(model, model->moe ? MiB + 4 : 4, case_number(2) * KiB);
	CHECK(!is_mapped(addr));
	check_step(model, true);
	model_free(model);
}

static void take_a_second(void *unused)
{
	(void)unused;
	sleep(1);
}

/* The staging buffer is in use for longer than a product that could run in place would wait. */
static void cublas_behind_a_slow_stream(void)
{
	struct model *model = start_from_file(MAP_SHARED);
	struct blas_handle slow = { .stream = gpu_stream() }, next = { .stream = gpu_stream() };
	CUdeviceptr a = on_disk(model), small = gpu_alloc(4 * KiB);
	typeof(&cublasSgemm_v2) sgemm;

	CHECK(dlopen(case_arg(1), RTLD_NOW | RTLD_GLOBAL));
	sgemm = dlsym(RTLD_DEFAULT, "cublasSgemm_v2");
	check_step(model, false);
	for (int i = 0; i < 2; i++) {
		CU(cuLaunchHostFunc(slow.stream, take_a_second, NULL));
		CHECK(!sgemm(&slow, 0, 0, 64, 1, 1, NULL, a, 64, small, 1, NULL, small + KiB, 64));
	}
	CHECK(!sgemm(&next, 0, 0, 64, 1, 1, NULL, a, 64, small, 1, NULL, small + 2 * KiB, 64));
	CHECK(slow.a != a && next.a == slow.a);
	CU(cuCtxSynchronize());
	CU(cuMemFree_v2(small));
	model_free(model);
}

static void nothing_is_left_open(void)
{
	size_t before;

	model_free(start_from_file(MAP_SHARED));
	before = open_files();
	model_free(start_from_file(MAP_SHARED));
	CHECK_EQ(open_files(), before);
}

/* The file size limit stands in for a disk that fills between the question and the allocation. */
static void does_not_fit(void)
{
	struct rlimit limit = { 32 * MiB, 32 * MiB };
	struct gpu gpu = gpu_open(0);
	size_t before = gpu_free_bytes();
	CUdeviceptr addr;

	if (!strcmp(case_arg(1), "full"))
		CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
	CHECK(!model_try_load(ggml_backend_cuda_buffer_type(0), MODEL_MOE, 1));
	CHECK_EQ(gpu_free_bytes(), before);
	addr = gpu_alloc(MiB);
	gpu_fill(&gpu, addr, MiB, 1);
	CHECK(gpu_holds(&gpu, addr, MiB, 1));
}

/* In MiB: the total, free memory before the model and after, and the model. */
static void capacity(void)
{
	struct model *model;
	size_t total;

	gpu_open(0);
	CU(cuDeviceTotalMem_v2(&total, 0));
	printf("%zu ", total / MiB);
	printf("%zu ", gpu_free_bytes() / MiB);
	model = model_start(0);
	check_step(model, false);
	printf("%zu %zu\n", gpu_free_bytes() / MiB, model->buffer->size / MiB);
	model_free(model);
}

/* For the test to look at its files. */
static void waits(void)
{
	check_step(model_start(0), false);
	puts("loaded");
	fflush(stdout);
	pause();
}

static size_t clerks(void)
{
	size_t count = 0;
	glob_t tasks;

	CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &tasks));
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		FILE *file = fopen(tasks.gl_pathv[i], "r");
		char name[32];

		count += file && fgets(name, sizeof(name), file) &&
			 !strcmp(name, "greenboost-ask\n");
		if (file)
			fclose(file);
	}
	globfree(&tasks);
	return count;
}

/* The GPU comes to the token long after its launch. Prints how many threads watched for that. */
static void late_token(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraphExec graph = step_capture(step);
	clock_t before;

	step_run(step, graph, 1);
	printf("%zu\n", clerks());
	before = clock();
	usleep(400000);
	CHECK_GE(CLOCKS_PER_SEC / 5, clock() - before);

	step_choose(step);
	stall_begin(step->stream);
	CU(cuGraphLaunch(graph, step->stream));
	usleep(200000);
	stall_finish(step->stream);
	step_check(step);
	step_free(step);
	model_free(model);
	/* A thread that has been joined can stay in the list for a moment. */
	for (int i = 0; clerks(); i++) {
		CHECK_GE(500, i);
		usleep(10000);
	}
}

/* RAM is short while the model loads, and has room for all of it later. */
static void room_for_all(void)
{
	struct model *model;
	struct step *step;
	void *pinned;

	gpu_open(0);
	CU(cuMemHostAlloc(&pinned, 80 * MiB, 0));
	model = model_load(MODEL_MOE, 1);
	CU(cuMemFreeHost(pinned));
	step = step_new(model, TOKEN);
	step_run(step, step_capture(step), 20);
	step_free(step);
	model_free(model);
}

static size_t memory_operations_in(CUgraph graph)
{
	size_t count, found = 0;
	CUgraphNodeType type;
	CUgraphNode *nodes;

	CU(cuGraphGetNodes(graph, NULL, &count));
	nodes = calloc(count, sizeof(CUgraphNode));
	CU(cuGraphGetNodes(graph, nodes, &count));
	for (size_t i = 0; i < count; i++) {
		CU(cuGraphNodeGetType(nodes[i], &type));
		found += type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP;
	}
	free(nodes);
	return found;
}

/* llama.cpp aborts on a memory operation in its graph. A program's own must keep its type. */
static void node_types(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, TOKEN);
	CUgraph graph;
	void *word;

	CU(cuMemHostAlloc(&word, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
	step_run(step, NULL, 1);
	CHECK_EQ(clerks(), 1);
	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	step_launch(step);
	CU(cuStreamWaitValue32_v2(step->stream, (CUdeviceptr)word, 0, CU_STREAM_WAIT_VALUE_EQ));
	CU(cuStreamEndCapture(step->stream, &graph));
	printf("%zu\n", memory_operations_in(graph));
	CU(cuGraphDestroy(graph));
	CU(cuMemFreeHost(word));
	step_free(step);
	model_free(model);
}

/* The directory is the argument. As a disk that is mounted late, it is not there at first. */
static void directory_comes_late(void)
{
	gpu_open(0);
	CHECK(!model_try_load(ggml_backend_cuda_buffer_type(0), MODEL_MOE, 1));
	CHECK(!symlink(case_arg(1), "late"));
	check_step(model_start(0), false);
}

/* Loads a mixture of experts for each M and a dense model for each D. Prints those accepted. */
static void what_loads_runs(void)
{
	struct model *models[4];
	size_t count = 0;

	gpu_open(0);
	for (const char *kind = case_arg(0); *kind && count < ARRAY_SIZE(models); kind++) {
		models[count] = model_try_load(ggml_backend_cuda_buffer_type(0),
					       *kind == 'M' ? MODEL_MOE : MODEL_DENSE, 1);
		if (!models[count])
			continue;
		putchar(*kind);
		check_step(models[count++], false);
	}
	for (size_t i = 0; i + 1 < count; i++)
		check_step(models[i], false);
}

#define OWN_FILE "own"
#define MOST_FDS 256

/* Gives the number of each descriptor whose file's path contains @part to a file of the program's.
 */
static size_t take_descriptors(const char *part, int taken[MOST_FDS])
{
	int own = open(OWN_FILE, O_RDWR | O_CREAT, 0600);
	size_t count = 0;

	CHECK(!ftruncate(own, GiB));
	for (int fd = 0; fd < MOST_FDS; fd++) {
		char link[32], path[PATH_MAX] = "";

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, part))
			taken[count++] = dup2(own, fd);
	}
	CHECK(count);
	return count;
}

/* Takes a part of the path of the files that lose theirs, and what the program does next. */
static void descriptors_reused(void)
{
	bool mapped = !strcmp(case_arg(1), FILE_NAME);
	struct model *model = mapped ? start_from_file(MAP_SHARED) : model_start(0);
	int taken[MOST_FDS];
	size_t count = take_descriptors(case_arg(1), taken);

	if (!strcmp(case_arg(2), "read"))
		check_contents(model);
	if (!strcmp(case_arg(2), "write"))
		CU(cuMemsetD8_v2(on_disk(model), 1, KiB));
	model_free(model);
	while (count--)
		CHECK_GE(fcntl(taken[count], F_GETFD), 0);
}

/* The call has returned by the time that its write fails. */
static void late_write_fails(void)
{
	struct model *model = model_start(0);
	struct rlimit limit = { KiB, KiB };
	CUstream stream = gpu_stream();

	stall_begin(stream);
	CU(cuMemsetD8Async(on_disk(model), 1, KiB, stream));
	CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && !setrlimit(RLIMIT_FSIZE, &limit));
	stall_finish(stream);
	FAIL("the program went on");
}

/* The lowest free descriptor is then the one that the program prints to. */
static void stdout_closed(void)
{
	struct model *model;

	gpu_open(0);
	CHECK(!close(STDOUT_FILENO));
	model = model_start(0);
	CHECK_EQ(write(STDOUT_FILENO, "text", 4), -1);
	check_contents(model);
	model_free(model);
}

/* All that can happen to a file without a change to the weights in it. */
static void file_touched(void)
{
	struct model *model = start_from_file(MAP_SHARED);
	int fd = open(FILE_NAME, O_WRONLY);

	CHECK_EQ(pwrite(fd, "new header", 10, 0), 10);
	CHECK(!ftruncate(fd, (off_t)(HEADER + model->buffer->size + MiB)));
	CHECK(!futimens(fd, NULL) && !fchmod(fd, 0400) && !rename(FILE_NAME, "renamed"));
	check_step(model, false);
	check_contents(model);
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(uploaded_pages_go_cold),
	CASE(from_a_file),
	CASE(file_spoiled),
	CASE(random_writes),
	CASE(copies_behind_a_stall),
	CASE(recalled),
	CASE(refusals),
	CASE(too_much_to_recall),
	CASE(unseen_access_faults),
	CASE(cache_yields),
	CASE(cache_yields_to_ram),
	CASE(memory_filled_first),
	CASE(through_cublas),
	CASE(cublas_behind_a_slow_stream),
	CASE(nothing_is_left_open),
	CASE(does_not_fit),
	CASE(capacity),
	CASE(waits),
	CASE(late_token),
	CASE(node_types),
	CASE(room_for_all),
	CASE(directory_comes_late),
	CASE(what_loads_runs),
	CASE(descriptors_reused),
	CASE(late_write_fails),
	CASE(stdout_closed),
	CASE(file_touched),
};

TEST_MAIN(cases)
