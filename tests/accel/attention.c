/* Attention on a full KV cache that is larger than the card. Each result is compared with the
 * host's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/gpu.h"
#include "cuda/driver.h"
#include "step.h"

#define ROW ((size_t)1024) /* bytes for one cell */
#define HEADS 4
#define CELLS ((size_t)4096)
#define SEQUENCES 2
#define KV_LAYERS ((size_t)10)
/* Short of the end, so that there is a gap between the sequences. */
#define USED (CELLS - 256)
#define RESULTS (SEQUENCES * USED)
#define LISTED ((size_t)16)
/* Where each input is in its allocation. */
#define QUERIES 0
#define MASK 1024
#define LIST 2048

GB_EMBED_TEXT(attention_ptx, "tests/accel/engine_kernels.ptx");

static struct {
	struct model *model;
	struct step *prompt;	 /* whose stream attention is in too */
	struct ggml_context ctx; /* each layer's K, then its V */
	struct ggml_buffer *buffer;
	unsigned char *shadow;
	CUfunction kernel;
	CUdeviceptr out, inputs;
	bool latent; /* the values are the keys */
	bool listed; /* it reads a few cells, through a list, from all over the view */
} rig;

static CUdeviceptr cells_of(size_t layer, bool values)
{
	return rig.ctx.tensors[2 * layer + (values && !rig.latent)].data;
}

static unsigned char *shadow_at(CUdeviceptr addr)
{
	return rig.shadow + (addr - rig.buffer->base);
}

static size_t cells_read(void)
{
	return rig.listed ? LISTED : USED;
}

static size_t cell_at(size_t i)
{
	return rig.listed ? USED - 1 - i * (USED / LISTED) : i;
}

static struct ggml_tensor *view_of(struct graph *graph, size_t layer, bool values)
{
	const struct ggml_tensor *t = &rig.ctx.tensors[2 * layer + values];
	struct ggml_tensor *view = graph_view(graph, t);

	memcpy(view->ne, (int64_t[]){ ROW / 2 / HEADS, USED, HEADS, SEQUENCES }, sizeof(view->ne));
	memcpy(view->nb, (size_t[]){ 2, ROW, ROW / HEADS, CELLS * ROW }, sizeof(view->nb));
	return graph_node(graph, GGML_OP_PERMUTE, view, t, NULL, NULL);
}

static struct graph *attention_graph(void)
{
	struct graph *graph = graph_new();

	for (size_t layer = 0; layer < KV_LAYERS; layer++) {
		CUdeviceptr out = rig.out + layer * RESULTS * sizeof(u32);
		struct ggml_tensor *keys = view_of(graph, layer, false);
		struct ggml_tensor *values = view_of(graph, layer, true);
		struct ggml_tensor *node =
			graph_node(graph, GGML_OP_FLASH_ATTN_EXT,
				   graph_tensor(graph, GGML_TYPE_F32, out, RESULTS, 1),
				   graph_tensor(graph, GGML_TYPE_F32, rig.inputs + QUERIES, 128, 1),
				   keys, rig.latent ? keys : values);

		node->src[3] = graph_tensor(graph, GGML_TYPE_F16, rig.inputs + MASK, 128, 1);
		if (rig.listed)
			node->src[5] =
				graph_tensor(graph, GGML_TYPE_I32, rig.inputs + LIST, LISTED, 1);
	}
	return graph;
}

static void start(void)
{
	struct gpu gpu;
	CUmodule module;

	rig.model = model_start(0);
	gpu = gpu_attach();
	for (; rig.ctx.count < 2 * KV_LAYERS; rig.ctx.count++) {
		struct ggml_tensor *t = &rig.ctx.tensors[rig.ctx.count];

		snprintf(t->name, sizeof(t->name), "cache_%c_l%zu", "kv"[rig.ctx.count % 2],
			 rig.ctx.count / 2);
		stand_in_set_shape(t, 2, ROW / 2, CELLS, SEQUENCES);
	}
	rig.buffer = ggml_backend_alloc_ctx_tensors_from_buft(&rig.ctx,
							      ggml_backend_cuda_buffer_type(0));
	CHECK(rig.buffer && (rig.shadow = malloc(rig.buffer->size)));
	rig.prompt = step_new(rig.model, (struct step_shape){ .batch = true });
	rig.out = gpu_alloc(KV_LAYERS * RESULTS * sizeof(u32));
	rig.inputs = gpu_alloc(2 * LIST);
	for (size_t i = 0; i < LISTED; i++)
		CU(cuMemsetD32_v2(rig.inputs + LIST + i * sizeof(u32), (u32)cell_at(i), 1));
	CU(cuModuleLoadData(&module, attention_ptx));
	CU(cuModuleGetFunction(&rig.kernel, module, "flash_attn"));

	/* The buffers are made at the first launch, while the context is empty. */
	gpu_fill(&gpu, rig.buffer->base, rig.buffer->size, 1);
	CU(cuStreamSynchronize(gpu.stream));
	CU(cuMemcpyDtoH_v2(rig.shadow, rig.buffer->base, rig.buffer->size));
}

/* The kernel that stores a cell is given the very address at which attention then reads. */
static void launch_layer(size_t layer)
{
	struct attention_args args = { (float *)(rig.inputs + QUERIES),
				       (u8 *)cells_of(layer, false),
				       (u8 *)cells_of(layer, true),
				       (u8 *)rig.inputs + MASK,
				       rig.listed ? (u32 *)(rig.inputs + LIST) : NULL,
				       (u32 *)rig.out + layer * RESULTS,
				       CELLS * ROW,
				       (u32)cells_read(),
				       ROW };

	step_scribble(rig.prompt,
		      (struct scribble){ cells_of(layer, false), (USED - 1) * ROW, ROW });
	CU(cuLaunchKernel(rig.kernel, SEQUENCES, 1, 1, 256, 1, 1, 0, rig.prompt->stream,
			  (void *[]){ &args }, NULL));
}

/* With @experts, a part of the prompt follows each layer's attention, and wants the buffers too. */
static int launch_layers(void *experts)
{
	size_t count = *(bool *)experts ? rig.prompt->count : 0;

	for (size_t layer = 0; layer < KV_LAYERS; layer++) {
		launch_layer(layer);
		CU(step_try_launch(rig.prompt, count * layer / KV_LAYERS,
				   count * (layer + 1) / KV_LAYERS, rig.prompt->stream));
	}
	return 0;
}

static void launch_step(bool experts)
{
	CU(graph_compute(attention_graph(), NULL, launch_layers, &experts));
}

static void check_layer(size_t layer)
{
	static u32 found[RESULTS];
	unsigned char *k = shadow_at(cells_of(layer, false)), *v = shadow_at(cells_of(layer, true));

	for (size_t i = 0; i < ROW; i++)
		k[(USED - 1) * ROW + i]++;
	CU(cuMemcpyDtoH_v2(found, rig.out + layer * sizeof(found), sizeof(found)));
	for (size_t i = 0; i < SEQUENCES * cells_read(); i++) {
		size_t at = (i / cells_read() * CELLS + cell_at(i % cells_read())) * ROW;

		CHECK_EQ(found[i], attend(k + at, v + at, ROW));
	}
}

static void run_steps(bool experts)
{
	CUgraphExec graph = NULL;

	start();
	for (int step = 0; step < 3; step++) {
		step_choose(rig.prompt);
		if (step == 1 && !strcmp(case_arg(1), "graph")) {
			CU(cuStreamBeginCapture_v2(rig.prompt->stream,
						   CU_STREAM_CAPTURE_MODE_GLOBAL));
			launch_step(experts);
			graph = gpu_instantiate(rig.prompt->stream);
		}
		if (graph)
			CU(cuGraphLaunch(graph, rig.prompt->stream));
		else
			launch_step(experts);
		CU(cuStreamSynchronize(rig.prompt->stream));
		for (size_t layer = 0; layer < KV_LAYERS; layer++)
			check_layer(layer);
		if (experts)
			step_check(rig.prompt);
	}
}

/* Whole layers spill, and not the end of each. */
static void alone(void)
{
	run_steps(false);
	CHECK_EQ(gpu_bytes_in_ram(cells_of(0, false), USED * ROW), 0);
	CHECK_EQ(gpu_bytes_in_ram(cells_of(KV_LAYERS - 1, false), USED * ROW), USED * ROW);
}

static void latent(void)
{
	rig.latent = true;
	run_steps(false);
}

static void listed(void)
{
	rig.listed = true;
	run_steps(false);
}

static void between_experts(void)
{
	run_steps(true);
}

static const struct test_case cases[] = { CASE(alone), CASE(latent), CASE(listed),
					  CASE(between_experts) };

TEST_MAIN(cases)
