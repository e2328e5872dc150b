/* Attention on a full KV cache that is larger than the card. Each result is compared with the
 * host's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/driver.h"
#include "common/gpu.h"
#include "step.h"

#define ROW ((size_t)1024) /* bytes for one cell */
#define HEADS 4
#define CELLS ((size_t)4096)
#define SEQUENCES 2
#define KV_LAYERS ((size_t)10)
/* Short of the end, so that there is a gap between the sequences. */
#define USED (CELLS - 256)
#define RESULTS (SEQUENCES * USED)

GB_EMBED_TEXT(attention_ptx, "tests/accel/engine_kernels.ptx");

static struct {
	struct model *model;
	struct step *prompt;	 /* whose stream attention is in too */
	struct ggml_context ctx; /* each layer's K, then its V */
	struct ggml_buffer *buffer;
	unsigned char *shadow;
	CUfunction kernel;
	CUdeviceptr out;
	bool latent; /* the values are the keys */
} rig;

static CUdeviceptr cells_of(size_t layer, bool values)
{
	return rig.ctx.tensors[2 * layer + (values && !rig.latent)].data;
}

static unsigned char *shadow_at(CUdeviceptr addr)
{
	return rig.shadow + (addr - rig.buffer->base);
}

/* As llama.cpp's graph does before a step. */
static void announce(void)
{
	struct ggml_tensor views[2 * KV_LAYERS];
	struct ggml_cgraph graph = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(views); i++) {
		views[i] = (struct ggml_tensor){ .ne = { ROW / 2 / HEADS, USED, HEADS, SEQUENCES },
						 .nb = { 2, ROW, ROW / HEADS, CELLS * ROW },
						 .operation = "PERMUTE",
						 .view_src = &rig.ctx.tensors[i] };
		graph.nodes[graph.count++] = &views[i];
	}
	ggml_backend_sched_graph_compute_async(NULL, &graph);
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
	CU(cuModuleLoadData(&module, attention_ptx));
	CU(cuModuleGetFunction(&rig.kernel, module, "_Z18flash_attn_ext_f16Iends"));

	/* The buffers are made at the first launch, while the context is empty. */
	gpu_fill(&gpu, rig.buffer->base, rig.buffer->size, 1);
	CU(cuStreamSynchronize(gpu.stream));
	CU(cuMemcpyDtoH_v2(rig.shadow, rig.buffer->base, rig.buffer->size));
}

/* A kernel that the shim does not know writes the last cell, and then attention reads them all. */
static void launch_layer(size_t layer)
{
	CUdeviceptr k = cells_of(layer, false), v = cells_of(layer, true),
		    last = k + (USED - 1) * ROW;
	CUdeviceptr dst = rig.out + layer * RESULTS * sizeof(u32);
	u32 width = 128, heads = 64, sequences = SEQUENCES, cells = USED, kv_heads = HEADS;
	u32 cell = ROW, head = ROW / HEADS;
	u64 sequence = CELLS * ROW, zero = 0;
	struct triple queries = { 77, 77, 1 };
	void *params[37] = { [1] = &k,	&v,	    [6] = &dst, [14] = &width,
			     &queries,	&heads,	    &sequences, [22] = &cells,
			     &kv_heads, &sequences, &cell,	&head,
			     &sequence, &cell,	    &head,	&sequence };

	for (size_t i = 0; i < ARRAY_SIZE(params); i++)
		params[i] = params[i] ? params[i] : &zero;
	CU(cuLaunchKernel(rig.prompt->bump, 1, 1, 1, 64, 1, 1, 0, rig.prompt->stream,
			  (void *[]){ &last, &cell }, NULL));
	CU(cuLaunchKernel(rig.kernel, SEQUENCES, 1, 1, 256, 1, 1, 0, rig.prompt->stream, params,
			  NULL));
}

/* With @experts, a part of the prompt follows each layer's attention, and wants the buffers too. */
static void launch_step(bool experts)
{
	size_t count = experts ? rig.prompt->count : 0;

	for (size_t layer = 0; layer < KV_LAYERS; layer++) {
		launch_layer(layer);
		CU(step_try_launch(rig.prompt, count * layer / KV_LAYERS,
				   count * (layer + 1) / KV_LAYERS, rig.prompt->stream));
	}
}

static void check_layer(size_t layer)
{
	static u32 found[RESULTS];
	unsigned char *k = shadow_at(cells_of(layer, false)), *v = shadow_at(cells_of(layer, true));

	for (size_t i = 0; i < ROW; i++)
		k[(USED - 1) * ROW + i]++;
	CU(cuMemcpyDtoH_v2(found, rig.out + layer * sizeof(found), sizeof(found)));
	for (size_t i = 0; i < RESULTS; i++) {
		size_t at = (i / USED * CELLS + i % USED) * ROW;

		CHECK_EQ(found[i], attend(k + at, v + at, ROW));
	}
}

static void run_steps(bool experts)
{
	CUgraphExec graph = NULL;

	start();
	for (int step = 0; step < 3; step++) {
		announce();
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

static void between_experts(void)
{
	run_steps(true);
}

static const struct test_case cases[] = { CASE(alone), CASE(latent), CASE(between_experts) };

TEST_MAIN(cases)
