/*
 * Plays llama.cpp's server for RPC, by whose name the shim knows it. It allocates by size alone,
 * never says what is weights, and computes on a backend with no scheduler.
 */
#include <stdlib.h>

#include "common/gpu.h"
#include "step.h"

/* With so many @times the room that the model needs. */
static struct model *load(size_t times)
{
	const struct ggml_buffer_type *type = ggml_backend_cuda_buffer_type(0);
	struct model *model = model_describe(model_kind());
	struct ggml_tensor *tensors = model->ctx.tensors;
	size_t size = 0;

	for (size_t i = 0; i < model->ctx.count; i++) {
		tensors[i].data = size;
		size += round_up(ggml_backend_buft_get_alloc_size(type, &tensors[i]), 128);
	}
	model->buffer = ggml_backend_buft_alloc_buffer(type, size * times);
	CHECK(model->buffer);
	for (size_t i = 0; i < model->ctx.count; i++) {
		tensors[i].buffer = model->buffer;
		tensors[i].data += model->buffer->base;
	}
	model_fill(model, 0, 1);
	return model;
}

static void serve(size_t times, int steps)
{
	struct model *model = load(times);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4 });

	step->backend =
		ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_cuda_reg(), 0), NULL);
	step_run(step, NULL, steps);
	CHECK(!model->buffer->usage);
	free(step->backend);
	step_free(step);
	model_free(model);
}

static void two_clients(void)
{
	gpu_open(0);
	serve(1, 3);
	serve(1, 3);
}

static void partial_graphs(void)
{
	gpu_open(0);
	serve(2, 10);
}

static const struct test_case cases[] = { CASE(two_clients), CASE(partial_graphs) };

TEST_MAIN(cases)
