/* For a type that it has no tiled kernel for, ggml converts each expert in turn for cuBLAS. */
#include <stdlib.h>

#include "common/gpu.h"
#include "step.h"

#define MOST_BLOCKS 4096

struct conversion {
	const struct step *step;
	const struct ggml_tensor *t;
	CUdeviceptr out;
};

static int convert(void *data)
{
	const struct conversion *c = data;
	size_t blocks = c->t->nb[2] / CONVERTED_BYTES;

	for (size_t e = 0; e < (size_t)c->t->ne[2]; e++) {
		CUdeviceptr x = c->t->data + e * c->t->nb[2], y = c->out + e * blocks * sizeof(u32);

		CU(cuLaunchKernel(c->step->convert, (unsigned int)blocks, 1, 1, 1, 1, 1, 0,
				  c->step->stream, (void *[]){ &x, &y }, NULL));
	}
	return 0;
}

static void convert_and_check(const struct step *step, const struct ggml_tensor *t, CUdeviceptr out)
{
	size_t experts = (size_t)t->ne[2], blocks = t->nb[2] / CONVERTED_BYTES;
	struct graph *graph = graph_new();
	static u32 found[MOST_BLOCKS];

	CHECK(blocks && experts * blocks <= MOST_BLOCKS);
	/* The engine has read the ids on the host, so the shim is told of none. */
	graph_node(graph, GGML_OP_MUL_MAT_ID,
		   graph_tensor(graph, GGML_TYPE_I32, out, experts * blocks, 1), t, NULL, NULL);
	CU(graph_compute(graph, NULL, convert, &(struct conversion){ step, t, out }));
	CU(cuMemcpyDtoHAsync_v2(found, out, experts * blocks * sizeof(u32), step->stream));
	CU(cuStreamSynchronize(step->stream));
	for (size_t i = 0; i < experts * blocks; i++) {
		CUdeviceptr at = t->data + i / blocks * t->nb[2] + i % blocks * CONVERTED_BYTES;

		CHECK_EQ(found[i], digest(model_shadow(step->model, at), CONVERTED_BYTES));
	}
}

/* Between tokens that use the same few experts. */
static void every_layer(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .ids = 4, .among = 1 });
	CUdeviceptr out = gpu_alloc(MOST_BLOCKS * sizeof(u32));

	step_run(step, NULL, 1);
	for (int layer = 0; layer < LAYERS; layer++)
		convert_and_check(step, model_large(model, layer), out);
	step_run(step, NULL, 1);
	CU(cuMemFree_v2(out));
	step_free(step);
	model_free(model);
}

/* The buffer that it left full is then spoilt by a write, by a graph, and by a prompt. */
static void one_tensor_again(void)
{
	struct model *model = model_start(0);
	struct step *step = step_new(model, (struct step_shape){ .batch = true, .repeat = true });
	CUdeviceptr out = gpu_alloc(MOST_BLOCKS * sizeof(u32));
	CUgraphExec graph = step_capture(step);

	for (int layer = 0; layer < LAYERS; layer += LAYERS - 1) {
		const struct ggml_tensor *t = model_large(model, layer);

		convert_and_check(step, t, out);
		CU(cuMemsetD8Async(t->data, ++*model_shadow(model, t->data), 1, step->stream));
		convert_and_check(step, t, out);
		step_run(step, graph, 1);
		convert_and_check(step, t, out);
		CU(cuMemsetD8Async(t->data, ++*model_shadow(model, t->data), 1, step->stream));
		CU(step_try_launch(step, 0, step->count - model->moe, step->stream));
		convert_and_check(step, t, out);
	}
	CU(cuMemFree_v2(out));
	step_free(step);
	model_free(model);
}

static const struct test_case cases[] = {
	CASE(every_layer),
	CASE(one_tensor_again),
};

TEST_MAIN(cases)
