/* Weights that stay in the model's own GGUF file, which is open while they are allocated. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/gpu.h"
#include "step.h"

#define TOKEN ((struct step_shape){ .ids = 4 })
#define ALIGNMENT 32
#define TYPE_BYTES 24
#define PIECE MiB

/* The tensors are dealt out among the files, as those of a split model. */
#define PARTS_OF_MODEL 2

struct loader {
	struct model *model;
	int fds[PARTS_OF_MODEL];
	size_t places[LAYERS * PARTS]; /* of each tensor, in its file */
};

static void put(FILE *file, uint64_t number, size_t size)
{
	CHECK_EQ(fwrite(&number, size, 1, file), 1);
}

/* Each tensor is given as so many bytes. The data are left for later. */
static void write_header(struct loader *loader, const char *name, size_t part)
{
	const struct ggml_context *ctx = &loader->model->ctx;
	FILE *file = fopen(name, "w");
	size_t size = 0, start;

	CHECK(file && fputs("GGUF", file) >= 0);
	put(file, 3, 4);
	put(file, (ctx->count - part + PARTS_OF_MODEL - 1) / PARTS_OF_MODEL, 8);
	put(file, 0, 8);
	for (size_t i = part; i < ctx->count; i += PARTS_OF_MODEL) {
		const struct ggml_tensor *t = &ctx->tensors[i];

		put(file, strlen(t->name), 8);
		CHECK(fputs(t->name, file) >= 0);
		put(file, 1, 4);
		put(file, ggml_nbytes(t), 8);
		put(file, TYPE_BYTES, 4);
		put(file, size, 8);
		loader->places[i] = size;
		size += round_up(ggml_nbytes(t), ALIGNMENT);
	}
	start = round_up((size_t)ftell(file), ALIGNMENT);
	for (size_t i = part; i < ctx->count; i += PARTS_OF_MODEL)
		loader->places[i] += start;
	CHECK(!fclose(file) && !truncate(name, (off_t)(start + size)));
	loader->fds[part] = open(name, O_RDWR);
}

/* False if there is no memory for it. */
static bool try_allocate(struct loader *loader, const char *stem, uint64_t seed)
{
	unsigned int flags = MODEL_EMPTY | (strcmp(case_arg(0), "moe") ? MODEL_DENSE : MODEL_MOE);
	struct model *model = model_describe(flags);

	*loader = (struct loader){ .model = model };
	for (size_t part = 0; part < PARTS_OF_MODEL; part++) {
		char name[64];

		snprintf(name, sizeof(name), "%s-%zu.gguf", stem, part);
		write_header(loader, name, part);
	}
	if (!model_try_allocate(model, ggml_backend_cuda_buffer_type(0), flags, seed))
		return false;
	for (size_t i = 0; i < model->ctx.count; i++) {
		const struct ggml_tensor *t = &model->ctx.tensors[i];

		CHECK_EQ(pwrite(loader->fds[i % PARTS_OF_MODEL], model_shadow(model, t->data),
				ggml_nbytes(t), (off_t)loader->places[i]),
			 ggml_nbytes(t));
	}
	for (size_t part = 0; part < PARTS_OF_MODEL; part++)
		CHECK(!fsync(loader->fds[part]));
	return true;
}

/*
 * As llama.cpp does without a mapping: a piece at a time, through pinned memory. Unless @changed is
 * SIZE_MAX, the byte so far into each tensor is not the file's; or into each piece, if it is in
 * one.
 */
static CUresult upload_tensor(const struct loader *loader, size_t index, char *pinned,
			      size_t changed)
{
	const struct model *model = loader->model;
	const struct ggml_tensor *t = &model->ctx.tensors[index];
	size_t size = ggml_nbytes(t);
	CUdeviceptr end = index + 1 < model->ctx.count ? t[1].data :
							 model->buffer->base + model->buffer->size;
	CUresult err = CUDA_SUCCESS;

	for (size_t done = 0, part; !err && done < size; done += part) {
		part = min_size(size - done, PIECE);
		CHECK_EQ(pread(loader->fds[index % PARTS_OF_MODEL], pinned, part,
			       (off_t)(loader->places[index] + done)),
			 part);
		if (changed % PIECE < part && (changed < PIECE || changed / PIECE == done / PIECE))
			pinned[changed % PIECE] =
				(char)++*model_shadow(model, t->data + done + changed % PIECE);
		err = cuMemcpyHtoDAsync_v2(t->data + done, pinned, part, NULL);
		CU(cuCtxSynchronize());
	}
	if (err || t->data + size == end)
		return err;
	return cuMemcpyHtoD_v2(t->data + size, model_shadow(model, t->data + size),
			       end - t->data - size);
}

static CUresult upload(const struct loader *loader, size_t changed)
{
	CUresult err = CUDA_SUCCESS;
	void *pinned;

	CU(cuMemHostAlloc(&pinned, PIECE, 0));
	for (size_t i = 0; !err && i < loader->model->ctx.count; i++)
		err = upload_tensor(loader, i, pinned, changed);
	CU(cuMemFreeHost(pinned));
	for (size_t part = 0; part < PARTS_OF_MODEL; part++)
		CHECK(!close(loader->fds[part]));
	return err;
}

static struct model *load(const char *stem, uint64_t seed, size_t changed)
{
	struct loader loader;

	gpu_open(0);
	CHECK(try_allocate(&loader, stem, seed));
	CU(upload(&loader, changed));
	return loader.model;
}

static void check_steps(const struct model *model)
{
	for (int batch = 0; batch < 2; batch++) {
		struct step *step =
			step_new(model, (struct step_shape){ .ids = 4, .batch = batch });

		step_run(step, NULL, 2);
		step_free(step);
	}
}

static size_t percent_in_page_cache(const char *name)
{
	int fd = open(name, O_RDONLY);
	size_t size = (size_t)lseek(fd, 0, SEEK_END), pages = size / (4 * KiB), cached = 0;
	void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	unsigned char *found = malloc(pages + 1);

	CHECK(pages && found && !mincore(mapping, size, found));
	for (size_t i = 0; i < pages; i++)
		cached += found[i] & 1;
	free(found);
	CHECK(!munmap(mapping, size) && !close(fd));
	return 100 * cached / pages;
}

/* Prints how much of a file the page cache holds. */
static void runs(void)
{
	struct model *model = load("model", 1, SIZE_MAX);
	size_t before;

	printf("%zu\n", percent_in_page_cache("model-0.gguf"));
	CHECK(!unlink("model-0.gguf") && !rename("model-1.gguf", "renamed"));
	check_steps(model);
	before = open_files();
	model_free(model);
	CHECK_LE(open_files(), before - PARTS_OF_MODEL);
}

/*
 * As llama.cpp does with a mapping, which it has read ahead whole. Prints how much of the files the
 * page cache still holds when the first quarter of the tensors has been uploaded.
 */
static void is_read_ahead(void)
{
	const char *mappings[PARTS_OF_MODEL];
	struct loader loader;
	size_t count;

	gpu_open(0);
	CHECK(try_allocate(&loader, "model", 1));
	for (size_t part = 0; part < PARTS_OF_MODEL; part++) {
		mappings[part] = mmap(NULL, (size_t)lseek(loader.fds[part], 0, SEEK_END), PROT_READ,
				      MAP_SHARED | MAP_POPULATE, loader.fds[part], 0);
		CHECK(mappings[part] != MAP_FAILED);
	}
	count = loader.model->ctx.count;
	for (size_t i = 0; i < count; i++) {
		const struct ggml_tensor *t = &loader.model->ctx.tensors[i];

		if (i == count / 4)
			printf("%zu\n", (percent_in_page_cache("model-0.gguf") +
					 percent_in_page_cache("model-1.gguf")) /
						PARTS_OF_MODEL);
		CU(cuMemcpyHtoD_v2(t->data, mappings[i % PARTS_OF_MODEL] + loader.places[i],
				   ggml_nbytes(t)));
	}
	model_free(loader.model);
}

/*
 * The shim still has the first one's files open, whose tensors have the same names. Other memory
 * keeps the first from taking all the room.
 */
static void two_models(void)
{
	struct model *first, *second;
	CUdeviceptr room;

	gpu_open(0);
	gpu_alloc(32 * MiB);
	room = gpu_alloc(32 * MiB);
	first = load("first", 1, SIZE_MAX);
	CU(cuMemFree_v2(room));
	second = load("second", 2, SIZE_MAX);
	check_steps(second);
	check_steps(first);
	model_free(first);
	model_free(second);
}

/* What the program writes later is not taken for the file's. */
static void written_again(void)
{
	struct model *model = load("model", 1, SIZE_MAX);

	for (int layer = 0; layer < LAYERS; layer++) {
		const struct ggml_tensor *t = model_large(model, layer);

		++*model_shadow(model, t->data + ggml_nbytes(t) / 2);
		CU(cuMemcpyHtoD_v2(t->data, model_shadow(model, t->data), ggml_nbytes(t)));
	}
	check_steps(model);
	model_free(model);
}

/* The argument is the byte of each tensor that the engine changes. Prints the upload's result. */
static void differs_from_its_file(void)
{
	struct loader loader;
	CUresult err;

	gpu_open(0);
	CHECK(try_allocate(&loader, "model", 1));
	err = upload(&loader, case_number(1));
	printf("%d\n", err);
	if (!err)
		check_steps(loader.model);
	model_free(loader.model);
}

static void cut_short(void)
{
	struct model *model = load("model", 1, SIZE_MAX);

	CHECK(!truncate("model-0.gguf", MiB) && !truncate("model-1.gguf", MiB));
	check_steps(model);
	FAIL("the steps ran");
}

static void refused(void)
{
	struct loader loader;

	gpu_open(0);
	CHECK(!try_allocate(&loader, "model", 1));
}

/* As a server does: it is idle but for a step after each line of input, which it answers. */
static void hold(void)
{
	struct step *step = step_new(load("model", 1, SIZE_MAX), TOKEN);
	CUgraphExec graph = step_capture(step);
	char line[16];

	while (fgets(line, sizeof(line), stdin)) {
		step_run(step, graph, 1);
		CHECK(puts("0") >= 0 && !fflush(stdout));
	}
}

static const struct test_case cases[] = {
	CASE(runs),	 CASE(two_models), CASE(written_again), CASE(differs_from_its_file),
	CASE(cut_short), CASE(refused),	   CASE(hold),		CASE(is_read_ahead),
};

TEST_MAIN(cases)
