#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accel/engine_kernels.h"
#include "common/gpu.h"
#include "common/random.h"

static const char *const names[PARTS] = {
	"attn_norm.weight",	"attn_q.weight",	"ffn_gate_shexp.weight",
	"ffn_up_shexp.weight",	"ffn_gate_exps.weight", "ffn_up_exps.weight",
	"ffn_down_exps.weight", "ffn_gate_exps.bias",	"ffn_up_exps.bias",
	"ffn_down_exps.bias",	"ffn_gate_inp.weight",
};

/* Even layers are 2880 wide. Odd ones have another shape, whose experts are not even aligned. */
static void describe(struct ggml_tensor *t, bool narrow, int layer, enum part part)
{
	size_t blocks = layer % 2 ? 45 : 90, rows = layer % 2 ? 191 : 192;

	snprintf(t->name, sizeof(t->name), "blk.%d.%s", layer, names[part]);
	t->type = part == NORM || part >= GATE_BIAS ? GGML_TYPE_F32 : GGML_TYPE_MXFP4;
	if (part == NORM)
		stand_in_set_shape(t, sizeof(u32), 2880, 1, 1);
	else if (part == ROUTER)
		stand_in_set_shape(t, sizeof(float), EXPERTS, EXPERTS, 1);
	else if (part < GATE)
		stand_in_set_shape(t, BLOCK_BYTES, 90, narrow ? 16 : 2400 + layer, 1);
	else if (part < GATE_BIAS)
		stand_in_set_shape(t, BLOCK_BYTES, blocks, rows, EXPERTS);
	else
		stand_in_set_shape(t, sizeof(u32), rows, EXPERTS, 1);
}

__attribute__((no_sanitize("thread"))) static void *random_bytes(size_t size, uint64_t seed)
{
	uint64_t *words = malloc(round_up(size, sizeof(*words)));

	CHECK(words);
	for (size_t i = 0; i * sizeof(*words) < size; i++)
		words[i] = random_next(&seed);
	return words;
}

static void make_routers(struct model *model)
{
	float identity[EXPERTS][EXPERTS] = { 0 };

	for (int e = 0; e < EXPERTS; e++)
		identity[e][e] = 1;
	for (int layer = 0; model->moe && layer < LAYERS; layer++)
		memcpy(model_shadow(model, model->parts[layer][ROUTER]->data), identity,
		       sizeof(identity));
}

struct model *model_load(unsigned int flags, uint64_t seed)
{
	return model_load_into(ggml_backend_cuda_buffer_type(0), flags, seed);
}

struct model *model_load_into(const struct ggml_buffer_type *buft, unsigned int flags,
			      uint64_t seed)
{
	struct model *model = model_try_load(buft, flags, seed);

	CHECK(model);
	return model;
}

struct model *model_describe(unsigned int flags)
{
	struct model *model = calloc(1, sizeof(*model));

	CHECK(model);
	model->ctx.shift = flags & MODEL_SHUFFLED ? 5 : 0;
	model->moe = flags & MODEL_MOE;
	for (int layer = 0; layer < LAYERS; layer++) {
		for (enum part part = 0; part < (model->moe ? PARTS : GATE); part++) {
			model->parts[layer][part] = &model->ctx.tensors[model->ctx.count++];
			describe(model->parts[layer][part], model->moe && !(flags & MODEL_WIDE),
				 layer, part);
		}
	}
	for (size_t i = 0; (flags & MODEL_FLOATS) && i < model->ctx.count; i++) {
		struct ggml_tensor *t = &model->ctx.tensors[i];

		if (t->nb[0] == BLOCK_BYTES)
			stand_in_set_shape(t, 1, t->nb[1], (size_t)t->ne[1], (size_t)t->ne[2]);
	}
	return model;
}

struct model *model_try_load(const struct ggml_buffer_type *buft, unsigned int flags, uint64_t seed)
{
	return model_try_allocate(model_describe(flags), buft, flags, seed);
}

struct model *model_try_allocate(struct model *model, const struct ggml_buffer_type *buft,
				 unsigned int flags, uint64_t seed)
{
	model->buffer = ggml_backend_alloc_ctx_tensors_from_buft(&model->ctx, buft);
	if (!model->buffer) {
		free(model);
		return NULL;
	}
	if (!(flags & MODEL_UNCERTIFIED))
		ggml_backend_buffer_set_usage(model->buffer, GGML_USAGE_WEIGHTS);
	model_fill(model, flags, seed);
	return model;
}

void model_fill(struct model *model, unsigned int flags, uint64_t seed)
{
	model->shadow = random_bytes(model->buffer->size, seed);
	make_routers(model);
	if (!(flags & MODEL_EMPTY))
		CU(cuMemcpyHtoD_v2(model->buffer->base, model->shadow, model->buffer->size));
	CU(cuCtxSynchronize());
}

unsigned int model_kind(void)
{
	return strcmp(case_arg(0), "moe") ? MODEL_DENSE : MODEL_MOE;
}

struct model *model_start(unsigned int flags)
{
	gpu_open(0);
	return model_load(flags | model_kind(), 1);
}

void model_free(struct model *model)
{
	if (model->buffer->base)
		CU(cuMemFree_v2(model->buffer->base));
	free(model->buffer);
	free(model->shadow);
	free(model);
}

unsigned char *model_shadow(const struct model *model, CUdeviceptr addr)
{
	return model->shadow + (addr - model->buffer->base);
}
