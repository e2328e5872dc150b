#include "step.h"

#include <stdlib.h>
#include <string.h>

#include "base/driver.h"
#include "common/gpu.h"
#include "common/random.h"

#define THREADS 64

GB_EMBED_TEXT(engine_ptx, "tests/accel/engine_kernels.ptx");

static const struct {
	const char *vector, *tiled;
} kernel_names[] = {
	[BUILD_7700] = { "_Z13mul_mat_vec_qIfirst", "_Z9mul_mat_qIfirst" },
	[BUILD_7925] = { "_Z13mul_mat_vec_qIstrided", "_Z9mul_mat_qIfirst" },
	[BUILD_8931] = { "_Z13mul_mat_vec_qIstrided", "_Z9mul_mat_qIdivisors" },
	[BUILD_2026_08] = { "_Z13mul_mat_vec_qIscaled", "_Z9mul_mat_qIscaled" },
	[BUILD_UNKNOWN] = { "_Z13mul_mat_vec_qIgrown", "_Z9mul_mat_qIfirst" },
};

/* The runtime launches by CUkernel, and other programs by CUfunction: both are used. */
static void load_kernels(struct step *step)
{
	CUlibrary library;
	CUmodule module;

	CU(cuLibraryLoadData(&library, engine_ptx, NULL, NULL, 0, NULL, NULL, 0));
	CU(cuLibraryGetKernel((CUkernel *)&step->vector, library,
			      kernel_names[step->shape.build].vector));
	CU(cuLibraryGetKernel((CUkernel *)&step->tokens, library, "_Z17mul_mat_vec_q_moeIfirst"));
	CU(cuModuleLoadData(&module, engine_ptx));
	CU(cuModuleGetFunction(&step->tiled, module, kernel_names[step->shape.build].tiled));
	CU(cuModuleGetFunction(&step->router, module, "_Z13mul_mat_vec_fIffLi2Erouter"));
	CU(cuModuleGetFunction(&step->convert, module, "_Z22dequantize_block_iq1_mIrows"));
	CU(cuModuleGetFunction(&step->scribble, module, SCRIBBLE_KERNEL));
	CU(cuModuleGetFunction(&step->bump, module, BUMP_KERNEL));
}

static size_t rows_of(const struct product *product)
{
	return (size_t)product->x->ne[1];
}

static u32 repeats(const struct step *step)
{
	return step->shape.few ? 1 : PROMPT_REPEATS;
}

static size_t columns_of(const struct step *step, const struct product *product)
{
	if (step->shape.batch)
		return product->choice < 0 ? 2 : BATCH_IDS * repeats(step);
	return product->choice < 0 ? 1 : (size_t)step->shape.ids * step->shape.tokens;
}

static void add(struct step *step, struct product product)
{
	product.at = step->words;
	step->words += rows_of(&product) * columns_of(step, &product);
	step->products[step->count++] = product;
}

static void add_layer(struct step *step, struct ggml_tensor *const *t, int choice)
{
	bool fused = !step->shape.batch && !step->shape.separate && step->shape.tokens == 1;

	add(step, (struct product){ .x = t[ATTENTION], .choice = -1 });
	add(step, (struct product){ t[SHARED_UP], fused ? t[SHARED_GATE] : NULL, .choice = -1 });
	if (!fused)
		add(step, (struct product){ .x = t[SHARED_GATE], .choice = -1 });
	if (!step->model->moe)
		return;
	if (fused) {
		add(step, (struct product){ t[UP], t[GATE], t[UP_BIAS], t[GATE_BIAS], choice, 0,
					    t[ROUTER] });
		add(step, (struct product){ t[DOWN], .x_bias = t[DOWN_BIAS], .choice = choice });
		return;
	}
	for (enum part part = GATE; part <= DOWN; part++)
		add(step, (struct product){ .x = t[part],
					    .choice = choice,
					    .router = part == GATE ? t[ROUTER] : NULL });
}

struct step *step_new(const struct model *model, struct step_shape shape)
{
	static _Atomic uint64_t seed;
	struct step *step = calloc(1, sizeof(*step));

	CHECK(step);
	shape.tokens += !shape.tokens;
	*step = (struct step){ shape, model, gpu_stream(), .random = ++seed };
	load_kernels(step);
	for (int layer = 0; layer < LAYERS; layer++)
		add_layer(step, model->parts[shape.repeat ? 0 : layer], layer);
	step->gpu_choices = gpu_alloc(sizeof(step->choices));
	step->out = gpu_alloc(step->words * sizeof(u32));
	step->trace = gpu_alloc(2 * sizeof(u64));
	CU(cuMemsetD8Async(step->trace, 0, 2 * sizeof(u64), step->stream));
	return step;
}

void step_free(struct step *step)
{
	CU(cuMemFree_v2(step->gpu_choices));
	CU(cuMemFree_v2(step->out));
	CU(cuMemFree_v2(step->trace));
	CU(cuStreamDestroy_v2(step->stream));
	free(step);
}

static bool is_scaled(const struct step *step)
{
	return step->shape.build == BUILD_2026_08 && step->shape.tokens == 1;
}

void step_choose(struct step *step)
{
	size_t among = step->shape.among ? step->shape.among : EXPERTS;

	for (int layer = 0; layer < LAYERS; layer++) {
		struct choice *choice = &step->choices[layer];

		*choice = (struct choice){ 0 };
		for (int token = 0; token < (int)step->shape.tokens; token++)
			for (int i = 0; i < MOST_IDS; i++)
				choice->ids[token][i] = (u32)random_below(&step->random, among);
		for (int i = 0; is_scaled(step) && i < 2 * EXPERTS; i++)
			choice->scales[i % 2][i / 2] = (u32)random_next(&step->random);
		for (int i = 0; i < BATCH_IDS; i++)
			for (u32 e = choice->ids[0][i]; e < EXPERTS; e++)
				choice->bounds[e + 1] += repeats(step);
		for (int i = 0; layer && i < 4; i += 2)
			choice[-1].input[step->shape.foreteller][choice->ids[0][i]] = 1;
	}
	CU(cuMemcpyHtoDAsync_v2(step->gpu_choices, step->choices, sizeof(step->choices),
				step->stream));
	CU(cuMemsetD32Async(step->out, 0, step->words, step->stream));
}

static CUdeviceptr address(const struct ggml_tensor *t)
{
	return t ? t->data : 0;
}

static CUdeviceptr choice_at(const struct step *step, const struct product *p, size_t offset)
{
	return p->choice < 0 ? 0 : step->gpu_choices + p->choice * sizeof(struct choice) + offset;
}

/* Room for any form of the fusion arguments. */
static struct scaled_fusion fusion_of(const struct step *step, const struct product *p)
{
	struct scaled_fusion fusion = { .x_bias = (u32 *)address(p->x_bias),
					.gate = (u8 *)address(p->gate),
					.gate_bias = (u32 *)address(p->gate_bias) };

	if (is_scaled(step))
		fusion.x_scale = (u32 *)choice_at(step, p, offsetof(struct choice, scales[0]));
	if (is_scaled(step) && p->gate)
		fusion.gate_scale = (u32 *)choice_at(step, p, offsetof(struct choice, scales[1]));
	return fusion;
}

static CUresult launch_vector(const struct step *step, const struct product *p, CUstream stream)
{
	CUdeviceptr x = p->x->data, ids = choice_at(step, p, offsetof(struct choice, ids));
	CUdeviceptr dst = step->out + p->at * sizeof(u32), trace = step->trace;
	struct scaled_fusion fusion = fusion_of(step, p);
	u32 blocks = (u32)p->x->ne[0], rows = (u32)rows_of(p), channel = blocks * rows, zero = 0;
	u32 used = ids ? step->shape.ids : 1, tokens = ids ? step->shape.tokens : 1;
	u32 column = used * rows, stride = MOST_IDS, grid = step->shape.ragged ? 5 : 1;
	struct triple none = { 0 };
	void *params[] = { &x,	    &trace, &ids,    &fusion, &dst,	&zero, &none,
			   &blocks, &zero,  &column, &none,   &channel, &zero, &rows,
			   &none,   &zero,  &zero,   &zero,   &stride };
	void *for_tokens[] = { &x,    &trace,  &ids,	 &dst,	&zero, &none,	&rows,	&blocks,
			       &zero, &column, &channel, &zero, &rows, &tokens, &stride };

	if (tokens > 1 && step->shape.build >= BUILD_8931)
		return cuLaunchKernel(step->tokens, grid, used, 1, THREADS, 1, 1, 0, stream,
				      for_tokens, NULL);
	return cuLaunchKernel(step->vector, grid, used, tokens, THREADS, 1, 1, 0, stream, params,
			      NULL);
}

static CUresult launch_router(const struct step *step, const struct product *p, CUstream stream)
{
	CUdeviceptr x = p->router->data, y = choice_at(step, p, offsetof(struct choice, input));
	struct scaled_fusion zeros = { 0 };
	void *params[19] = { &x, &y };
	u32 pairs = EXPERTS / 2;

	for (size_t i = 2; i < ARRAY_SIZE(params); i++)
		params[i] = &zeros;
	params[8] = &pairs;
	return cuLaunchKernel(step->router, 1, 1, 1, 1, 1, 1, 0, stream, params, NULL);
}

/* A count as the tiled kernel takes it: alone, or last of three. */
static void *count_param(const struct step *step, struct triple *count)
{
	return step->shape.build >= BUILD_8931 ? (void *)count : &count->z;
}

static CUresult launch_tiled(const struct step *step, const struct product *p, CUstream stream)
{
	CUdeviceptr x = p->x->data, bounds = choice_at(step, p, offsetof(struct choice, bounds));
	CUdeviceptr dst = step->out + p->at * sizeof(u32), null = 0;
	u32 blocks = (u32)p->x->ne[0], rows = (u32)rows_of(p), channel = blocks * rows;
	u32 columns = (u32)columns_of(step, p), zero = 0;
	struct triple unit = { 77, 77, 1 }, experts = { 77, 77, (u32)p->x->ne[2] };
	void *one = count_param(step, &unit), *channels = count_param(step, &experts);
	CUlaunchConfig config = { experts.z, 1, 1, THREADS, 1, 1, .hStream = stream };
	void *params[24] = { &x, &null, &null, &bounds, &dst, &null, &null };
	void *numbers[] = { one, &rows,	   &columns, &blocks, &zero, &rows,
			    one, channels, &channel, &zero,   &zero, one,
			    one, &zero,	   &zero,    &zero,   one };

	memcpy(params + (step->shape.build == BUILD_2026_08 ? 7 : 6), numbers, sizeof(numbers));
	return cuLaunchKernelEx(&config, step->tiled, params, NULL);
}

CUresult step_try_launch(const struct step *step, size_t first, size_t end, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	for (const struct product *p = step->products + first; !err && p < step->products + end;
	     p++) {
		if (p->router)
			err = launch_router(step, p, stream);
		if (!err)
			err = (step->shape.batch ? launch_tiled : launch_vector)(step, p, stream);
	}
	return err;
}

void step_launch(const struct step *step)
{
	CU(step_try_launch(step, 0, step->count, step->stream));
}

CUgraphExec step_capture(const struct step *step)
{
	CU(cuStreamBeginCapture_v2(step->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	step_launch(step);
	return gpu_instantiate(step->stream);
}

static void *on_host(const struct step *step, const struct ggml_tensor *t)
{
	return t ? model_shadow(step->model, t->data) : NULL;
}

static u32 expert_of(const struct step *step, const struct product *p, size_t column)
{
	u32 expert = 0;

	if (p->choice < 0)
		return 0;
	if (!step->shape.batch)
		return step->choices[p->choice]
			.ids[column / step->shape.ids][column % step->shape.ids];
	while (step->choices[p->choice].bounds[expert + 1] <= column)
		expert++;
	return expert;
}

static u32 expected(const struct step *step, const struct product *p, size_t expert, size_t row)
{
	struct scaled_fusion fusion = { .x_bias = on_host(step, p->x_bias),
					.gate = on_host(step, p->gate),
					.gate_bias = on_host(step, p->gate_bias) };
	const u8 *x = on_host(step, p->x);
	size_t at = expert * p->x->nb[2], size = p->x->nb[1];

	if (step->shape.batch)
		return tiled_row(x + at, row, rows_of(p), size);
	if (is_scaled(step) && p->choice >= 0) {
		fusion.x_scale = step->choices[p->choice].scales[0];
		fusion.gate_scale = p->gate ? step->choices[p->choice].scales[1] : NULL;
	}
	return vector_row(x, fusion, expert, at + row * size, size, expert * rows_of(p) + row);
}

void step_check(const struct step *step)
{
	u32 *out = malloc(step->words * sizeof(*out));

	CHECK(out);
	CU(cuMemcpyDtoHAsync_v2(out, step->out, step->words * sizeof(*out), step->stream));
	CU(cuStreamSynchronize(step->stream));
	for (const struct product *p = step->products; p < step->products + step->count; p++) {
		for (size_t column = 0; column < columns_of(step, p); column++) {
			u32 expert = expert_of(step, p, column);
			const u32 *got = out + p->at + column * rows_of(p);

			if (step->shape.batch && column &&
			    expert == expert_of(step, p, column - 1) &&
			    !memcmp(got, got - rows_of(p), rows_of(p) * sizeof(*got)))
				continue;
			for (size_t row = 0; row < rows_of(p); row++)
				if (got[row] != expected(step, p, expert, row))
					FAIL("%s: wrong result in row %zu of expert %u", p->x->name,
					     row, expert);
		}
	}
	free(out);
}

void step_run(struct step *step, CUgraphExec graph, int times)
{
	for (int i = 0; i < times; i++) {
		step_choose(step);
		if (graph)
			CU(cuGraphLaunch(graph, step->stream));
		else
			step_launch(step);
		step_check(step);
	}
}

void step_scribble(const struct step *step, struct scribble what)
{
	CU(cuLaunchKernel(step->scribble, 1, 1, 1, THREADS, 1, 1, 0, step->stream,
			  (void *[]){ &what }, NULL));
}
