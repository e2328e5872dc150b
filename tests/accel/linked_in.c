/* A program with ggml linked in. Its arguments: the model's kind, and what is odd about it. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/gpu.h"
#include "static_ggml.h"
#include "step.h"

static bool is_odd(const char *how)
{
	return !strcmp(case_arg(1), how);
}

/* ollama captures a step and throws it away before its first, to size its scratch. */
static void rehearse(struct step *step)
{
	struct ggml_backend rehearsing = { .compute = step->backend->reserve };
	struct ggml_backend *backend = step->backend;
	CUgraph graph;

	step->backend = &rehearsing;
	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	step_launch(step);
	CU(cuStreamEndCapture(step->stream, &graph));
	CU(cuGraphDestroy(graph));
	step->backend = backend;
}

/* Without a @device, with the static stand-in. */
static void load_and_run(const struct ggml_buffer_type *buft, struct ggml_device *device)
{
	unsigned int flags = model_kind() | (is_odd("shuffled") ? MODEL_SHUFFLED : 0) |
			     (is_odd("uncertified") ? MODEL_UNCERTIFIED : 0);
	struct ggml_tensor stray = { .name = "blk.0.attn_q.weight" };
	struct ggml_buffer *activations;
	struct model *model;
	struct step *step;

	/* Engines ask for sizes to plan with, too. */
	stand_in_set_shape(&stray, 4, 100, 100, 1);
	CHECK(ggml_backend_buft_get_alloc_size(buft, &stray));
	model = model_load_into(buft, flags, 1);
	activations = ggml_backend_buft_alloc_buffer(buft, MiB);
	CHECK(activations);

	step = step_new(model, (struct step_shape){ .ids = 4 });
	step->backend = device ? ggml_backend_dev_init(device, NULL) : static_ggml_backend();
	CHECK(step->backend);
	if (device)
		rehearse(step);
	step_run(step, NULL, 3);
	free(step->backend);
	step_free(step);
	CU(cuMemFree_v2(activations->base));
	free(activations);
	model_free(model);
}

/* As ollama before 0.30. */
static void loaded_backend(void)
{
	void *backend = dlopen(case_arg(2), RTLD_NOW | RTLD_LOCAL);
	typeof(ggml_backend_cuda_buffer_type) *type_of;
	typeof(ggml_backend_init) *init, *registration;
	typeof(ggml_backend_reg_dev_get) *device_of;

	CHECK(backend);
	gpu_open(0);
	registration = dlsym(backend, "ggml_backend_cuda_reg");
	type_of = dlsym(backend, "ggml_backend_cuda_buffer_type");
	device_of = dlsym(backend, "ggml_backend_reg_dev_get");
	init = dlsym(backend, "ggml_backend_init");
	CHECK(registration && type_of && device_of && init && !dlerror());
	*registration() += is_odd("newer");
	CHECK(init() == registration() && init() == registration());
	load_and_run(type_of(0), device_of(init(), 0));
	load_and_run(type_of(0), device_of(init(), 0));
}

/* As a static llama.cpp. */
static void static_backend(void)
{
	static _Alignas(4096) char guard[4096];
	size_t avail, total;

	/* The search of the program's variables has to get past one that cannot be read. */
	CHECK(!mprotect(guard, sizeof(guard), PROT_NONE));
	gpu_open(0);
	CU(cuMemGetInfo_v2(&avail, &total));
	static_ggml_register(case_arg(1));
	CU(cuMemGetInfo_v2(&avail, &total));
	CHECK(!mprotect(guard, sizeof(guard), PROT_READ | PROT_WRITE));
	load_and_run(static_ggml_buffer_type(), NULL);
	load_and_run(static_ggml_buffer_type(), NULL);
}

/* As with cuBLAS linked in. The search that precedes the registration goes through them all. */
static void large_variables(void)
{
	static _Alignas(4096) char unused[64 * MiB];
	unsigned char resident;

	static_backend();
	CHECK(!mincore(unused + sizeof(unused) / 2, 1, &resident));
	CHECK_EQ(resident & 1, 0);
}

/* Memory is too small for the model. The third argument is a library to load first. */
static void floats(void)
{
	unsigned int flags = model_kind() | (is_odd("floats") ? MODEL_FLOATS : 0);
	size_t avail, total;

	CHECK(dlopen(case_arg(2), RTLD_NOW));
	gpu_open(0);
	static_ggml_register("none");
	CU(cuMemGetInfo_v2(&avail, &total));
	model_free(model_load_into(static_ggml_buffer_type(), flags, 1));
}

static const struct test_case cases[] = { CASE(loaded_backend), CASE(static_backend),
					  CASE(large_variables), CASE(floats) };

TEST_MAIN(cases)
