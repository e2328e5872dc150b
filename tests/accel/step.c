#include "step.h"

#include <stdlib.h>
#include <string.h>

#include "common/gpu.h"
#include "common/random.h"
#include "cuda/driver.h"

#define THREADS 64

GB_EMBED_TEXT(engine_ptx, "tests/accel/engine_kernels.ptx");

static const char *const kernel_names[LAYOUTS][2] = {
	[LAYOUT_LISTED] = { "mul_mat_vector_listed", "mul_mat_tiled_listed" },
	[LAYOUT_REORDERED] = { "mul_mat_vector_reordered", "mul_mat_tiled_reordered" },
	[LAYOUT_PACKED] = { "mul_mat_vector_packed", "mul_mat_tiled_packed" },
};

/* The runtime launches by CUkernel, and other programs by CUfunction: both are used. */
static void load_kernels(struct step *step)
{
	CUlibrary library;
	CUmodule module;

	CU(cuLibraryLoadData(&library, engine_ptx, NULL, NULL, 0, NULL, NULL, 0));
	CU(cuLibraryGetKernel((CUkernel *)&step->vector, library,
			      kernel_names[step->shape.layout][0]));
	CU(cuModuleLoadData(&module, engine_ptx));
	CU(cuModuleGetFunction(&step->tiled, module, kernel_names[step->shape.layout][1]));
	CU(cuModuleGetFunction(&step->router, module, "mul_mat_router"));
	CU(cuModuleGetFunction(&step->convert, module, "dequantize"));
	CU(cuModuleGetFunction(&step->scribble, module, SCRIBBLE_KERNEL));
	CU(cuModuleGetFunction(&step->bump, module, BUMP_KERNEL));
}

static size_t rows_of(const struct product *product)
{
	return (size_t)product->x->ne[1];
}

unsigned int step_repeats(const struct step *step)
{
	return step->shape.few ? 1 : PROMPT_REPEATS;
}

size_t step_columns(const struct step *step, const struct product *product)
{
	if (step->shape.batch)
		return product->choice < 0 ? 2 : BATCH_IDS * step_repeats(step);
	return product->choice < 0 ? 1 : (size_t)step->shape.ids * step->shape.tokens;
}

static void add(struct step *step, struct product product)
{
	product.at = step->words;
	step->words += rows_of(&product) * step_columns(step, &product);
	step->products[step->count++] = product;
}

static void add_experts(struct step *step, struct ggml_tensor *const *t, int choice)
{
	bool biased = !step->shape.batch;

	if (step->shape.separate) {
		for (enum part part = GATE; part <= DOWN; part++)
			add(step, (struct product){ .x = t[part],
						    .choice = choice,
						    .router = part == GATE ? t[ROUTER] : NULL });
		return;
	}
	add(step, (struct product){ t[UP], t[GATE], biased ? t[UP_BIAS] : NULL,
				    biased ? t[GATE_BIAS] : NULL, choice, .router = t[ROUTER],
				    .shares = step->shape.shared });
	add(step,
	    (struct product){ t[DOWN], .x_bias = biased ? t[DOWN_BIAS] : NULL, .choice = choice });
}

static void add_layer(struct step *step, struct ggml_tensor *const *t, int choice)
{
	add(step, (struct product){ .x = t[ATTENTION], .choice = -1 });
	if (step->shape.separate)
		add(step, (struct product){ .x = t[SHARED_GATE], .choice = -1 });
	add(step, (struct product){ t[SHARED_UP], step->shape.separate ? NULL : t[SHARED_GATE],
				    .choice = -1, .skipped = step->shape.shared });
	if (step->model->moe)
		add_experts(step, t, choice);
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
	return step;
}

void step_free(struct step *step)
{
	CU(cuMemFree_v2(step->gpu_choices));
	CU(cuMemFree_v2(step->out));
	CU(cuStreamDestroy_v2(step->stream));
	free(step);
}

void step_choose(struct step *step)
{
	size_t among = step->shape.among ? step->shape.among : EXPERTS;

	for (int layer = 0; layer < LAYERS; layer++) {
		struct choice *choice = &step->choices[layer];

		*choice = (struct choice){ 0 };
		for (int token = 0; token < (int)step->shape.tokens; token++)
			for (int i = 0; i < MOST_IDS; i++)
				choice->ids[token][i] =
					step->shape.from +
					(u32)random_below(&step->random, among - step->shape.from);
		for (unsigned int token = 1; step->shape.batch && token < step_repeats(step);
		     token++)
			memcpy(choice->ids[token], choice->ids[0], sizeof(choice->ids[0]));
		for (int i = 0; step->shape.scales && i < 2 * EXPERTS; i++)
			choice->scales[i % 2][i / 2] = (u32)random_next(&step->random);
		for (int i = 0; i < BATCH_IDS; i++)
			for (u32 e = choice->ids[0][i]; e < EXPERTS; e++)
				choice->bounds[e + 1] += step_repeats(step);
		for (int i = 0; layer && i < 4; i += 2)
			choice[-1].input[step->shape.foreteller][choice->ids[0][i]] = 1;
		for (int i = 0; layer && step->shape.foretold && i < MOST_TOKENS * BATCH_IDS; i++)
			choice[-1].input[i / BATCH_IDS][choice->ids[0][i % BATCH_IDS]] = 1;
	}
	CU(cuMemcpyHtoDAsync_v2(step->gpu_choices, step->choices, sizeof(step->choices),
				step->stream));
	CU(cuMemsetD32Async(step->out, 0, step->words, step->stream));
}

static CUdeviceptr address(const struct ggml_tensor *t)
{
	return t ? t->data : 0;
}

CUdeviceptr step_choice_at(const struct step *step, const struct product *p, size_t offset)
{
	return p->choice < 0 ? 0 : step->gpu_choices + p->choice * sizeof(struct choice) + offset;
}

static u32 *result_of(const struct step *step, const struct product *p)
{
	return (u32 *)step->out + p->at;
}

static struct sizes sizes_of(const struct step *step, const struct product *p)
{
	struct sizes sizes = { (u32)rows_of(p), (u32)p->x->nb[1], (u32)p->x->ne[2], 1,
			       MOST_IDS,	step->shape.quirk };

	if (step->shape.batch)
		sizes.per_token = (u32)step_columns(step, p);
	else if (p->choice >= 0)
		sizes.per_token = step->shape.ids;
	return sizes;
}

static struct product_args args_of(const struct step *step, const struct product *p)
{
	size_t ids =
		step->shape.batch ? offsetof(struct choice, bounds) : offsetof(struct choice, ids);
	struct product_args args = {
		sizes_of(step, p),
		(u8 *)p->x->data,
		(u32 *)step_choice_at(step, p, ids),
		result_of(step, p),
		{ (u32 *)address(p->x_bias), (u8 *)address(p->gate), (u32 *)address(p->gate_bias),
		  NULL, NULL },
		.hidden_trace = step->trace ? ~step->trace : 0,
	};

	if (step->shape.scales)
		args.fusion.x_scale =
			(u32 *)step_choice_at(step, p, offsetof(struct choice, scales[0]));
	if (step->shape.scales && p->gate)
		args.fusion.gate_scale =
			(u32 *)step_choice_at(step, p, offsetof(struct choice, scales[1]));
	if (p->shares)
		args.shared = (struct shared){ (u8 *)p[-1].x->data, (u8 *)p[-1].gate->data,
					       result_of(step, p - 1), (u32)rows_of(p - 1),
					       (u32)p[-1].x->nb[1] };
	return args;
}

static CUresult launch_product(const struct step *step, const struct product *p, CUstream stream)
{
	struct product_args a = args_of(step, p);
	struct padded padded = { { 1, 2, 3 },	   a.fusion.gate_scale, a.fusion.gate,	 4, a.dst,
				 a.fusion.x_scale, a.fusion.gate_bias,	a.fusion.x_bias, 5 };
	struct triple ratio = { 77, 3, 1 };
	size_t size = sizeof(a);
	u32 seven = 7;
	void *params[LAYOUTS][9] = {
		[LAYOUT_LISTED] = { &a.x, &a.hidden_trace, &a.ids, &a.fusion, &a.dst, &seven,
				    &ratio, &a.sizes, &a.shared },
		[LAYOUT_REORDERED] = { &seven, &a.shared, &a.sizes, &a.ids, &seven, &padded, &ratio,
				       &a.hidden_trace, &a.x },
		[LAYOUT_PACKED] = { CU_LAUNCH_PARAM_BUFFER_POINTER, &a, CU_LAUNCH_PARAM_BUFFER_SIZE,
				    &size },
	};
	bool packed = step->shape.layout == LAYOUT_PACKED;
	void **listed = packed ? NULL : params[step->shape.layout];
	void **extra = packed ? params[LAYOUT_PACKED] : NULL;
	CUlaunchConfig config = { a.sizes.experts, 1, 1, THREADS, 1, 1, .hStream = stream };

	if (step->shape.batch)
		return cuLaunchKernelEx(&config, step->tiled, listed, extra);
	return cuLaunchKernel(step->vector, 1, a.sizes.per_token + p->shares,
			      a.ids ? step->shape.tokens : 1, THREADS, 1, 1, 0, stream, listed,
			      extra);
}

static CUresult launch_router(const struct step *step, const struct product *p, CUstream stream)
{
	CUdeviceptr x = p->router->data,
		    y = step_choice_at(step, p, offsetof(struct choice, input));

	return cuLaunchKernel(step->router, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){ &x, &y },
			      NULL);
}

struct part_of_step {
	const struct step *step;
	size_t first, end;
	CUstream stream;
};

static int launch_part(void *data)
{
	const struct part_of_step *part = data;
	const struct step *step = part->step;
	CUresult err = CUDA_SUCCESS;

	for (size_t i = part->first; !err && i < part->end; i++) {
		const struct product *p = &step->products[i];

		if (p->router)
			err = launch_router(step, p, part->stream);
		if (p->router && step->head && !*step->head) {
			*step->head = gpu_instantiate(part->stream);
			CU(cuStreamBeginCapture_v2(part->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
		}
		if (!err && !p->skipped)
			err = launch_product(step, p, part->stream);
	}
	return (int)err;
}

static CUresult compute(struct part_of_step part)
{
	if (part.step->shape.unseen)
		return (CUresult)launch_part(&part);
	return graph_compute(step_graph(part.step, part.first, part.end), part.step->backend,
			     launch_part, &part);
}

CUresult step_try_launch(const struct step *step, size_t first, size_t end, CUstream stream)
{
	bool by_layer = step->shape.repeat && !step->shape.one_graph;
	size_t most = by_layer ? step->count / LAYERS : step->count;
	CUresult err = CUDA_SUCCESS;

	for (; !err && first < end; first += most)
		err = compute(
			(struct part_of_step){ step, first, min_size(first + most, end), stream });
	return err;
}

void step_launch(const struct step *step)
{
	CU(step_try_launch(step, 0, step->count, step->stream));
}

CUgraphExec step_capture(struct step *step)
{
	if (step->shape.batch && step->model->moe && !step->shape.at_once)
		step_run(step, NULL, 1);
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
	struct fusion fusion = { .x_bias = on_host(step, p->x_bias),
				 .gate = on_host(step, p->gate),
				 .gate_bias = on_host(step, p->gate_bias) };
	const u8 *x = on_host(step, p->x);
	size_t at = expert * p->x->nb[2], size = p->x->nb[1];
	u32 quirk = p->skipped ? 0 : quirk_of(sizes_of(step, p), x, p->x->data);

	if (step->shape.batch)
		return tiled_row(x + at, row, rows_of(p), size) + quirk +
		       (p->gate ? 5 * tiled_row(fusion.gate + at, row, rows_of(p), size) : 0);
	if (step->shape.scales && p->choice >= 0) {
		fusion.x_scale = step->choices[p->choice].scales[0];
		fusion.gate_scale = p->gate ? step->choices[p->choice].scales[1] : NULL;
	}
	return vector_row(x, fusion, expert, at + row * size, size, expert * rows_of(p) + row) +
	       quirk;
}

void step_check(const struct step *step)
{
	u32 *out = malloc(step->words * sizeof(*out));

	CHECK(out);
	CU(cuMemcpyDtoHAsync_v2(out, step->out, step->words * sizeof(*out), step->stream));
	CU(cuStreamSynchronize(step->stream));
	for (const struct product *p = step->products; p < step->products + step->count; p++) {
		for (size_t column = 0; column < step_columns(step, p); column++) {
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
