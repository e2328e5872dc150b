#include "cost/header.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

/* For each token of a micro-batch: floats in units of the width, and bytes for each KV cell. */
#define ACTIVATIONS 10
#define MASK_BYTES 6

struct gb_use gb_usual_use(void)
{
	return (struct gb_use){ .context = GB_LEAST_CONTEXT,
				.sequences = 1,
				.key_type = gb_type_named("f16"),
				.value_type = gb_type_named("f16") };
}

static const struct gb_ggml_item *find(const struct gb_gguf *model, const char *name)
{
	for (size_t i = 0; i < model->tensors.count; i++)
		if (!strcmp(model->tensors.at[i].tensor.name, name))
			return &model->tensors.at[i];
	return NULL;
}

/* The embedding stays on the CPU, but the GPU gets a copy if it is also the output matrix. */
static const struct gb_ggml_item *output_of(const struct gb_gguf *model)
{
	const struct gb_ggml_item *output = find(model, "output.weight");

	return output ? output : find(model, "token_embd.weight");
}

/* Of each @period layers, the last sees the whole context, and the others so many @tokens. */
struct windows {
	size_t period, tokens;
};

/* Some headers leave the period, or both figures, to the engine. */
static struct windows windows_of(const struct gb_gguf *model)
{
	static const struct {
		const char *architecture;
		struct windows windows;
	} known[] = { { "afmoe", { 4, 0 } },	  { "cohere2", { 4, 0 } },
		      { "exaone-moe", { 4, 0 } }, { "exaone4", { 4, 0 } },
		      { "gemma2", { 2, 0 } },	  { "gemma3", { 6, 0 } },
		      { "gemma3n", { 5, 0 } },	  { "gpt-oss", { 2, 0 } },
		      { "gptoss", { 2, 0 } },	  { "llama4", { 4, 8192 } },
		      { "olmo2", { 4, 0 } },	  { "plamo3", { 8, 0 } } };
	struct windows windows = { 1, 0 };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (!strcmp(known[i].architecture, model->architecture))
			windows = known[i].windows;
	if (model->window_pattern.of[0])
		windows.period = model->window_pattern.of[0];
	if (model->window)
		windows.tokens = model->window;
	return windows;
}

static bool slides(const struct gb_gguf *model, size_t layer)
{
	struct windows windows = windows_of(model);

	if (model->window_pattern.count > 1)
		return windows.tokens && gb_in_layer(&model->window_pattern, layer);
	return windows.tokens && (layer + 1) % windows.period;
}

/* Each sequence has a cache of its own, and each window has room for a micro-batch more. */
static size_t cells_in(const struct gb_gguf *model, const struct gb_use *use, bool sliding)
{
	size_t cells = max_size(round_up(use->context, GB_CONTEXT_UNIT) / use->sequences, 1);

	if (sliding)
		cells = min_size(cells, windows_of(model).tokens + GB_MICRO_BATCH);
	return round_up(cells, GB_CONTEXT_UNIT) * use->sequences;
}

static size_t length_in(const struct gb_gguf *model, size_t layer, size_t given, size_t in_window)
{
	if (in_window && slides(model, layer))
		return in_window;
	return given ? given : model->width / max_size(gb_in_layer(&model->heads, layer), 1);
}

static void add_attention(const struct gb_gguf *model, const struct gb_use *use, size_t layer,
			  struct gb_needs *needs)
{
	size_t heads = gb_in_layer(&model->heads, layer);
	size_t kv_heads = model->kv_heads.count ? gb_in_layer(&model->kv_heads, layer) : heads;
	size_t key = length_in(model, layer, model->key_length, model->window_key_length);
	size_t value = length_in(model, layer, model->value_length, model->window_value_length);
	size_t cells = cells_in(model, use, slides(model, layer)), size;

	/* Latent values are a view of the keys. */
	if (model->latent_rank && kv_heads == 1)
		value = 0;
	size = cells * (gb_type_bytes(use->key_type, kv_heads * key) +
			gb_type_bytes(use->value_type, kv_heads * value));
	size = min_size(size, GB_SIZE_LIMIT - needs->kv);
	needs->kv += size;
	needs->kv_tensors += 2;
	needs->windows += cells < cells_in(model, use, false) ? size : 0;
	needs->queries_per_head = max_size(heads / max_size(kv_heads, 1), 1);
}

/* A state of floats for each sequence, and the last inputs of a convolution. */
static void add_recurrence(const struct gb_gguf *model, const struct gb_use *use,
			   struct gb_needs *needs)
{
	size_t channels = model->ssm_inner + 2 * model->ssm_groups * model->ssm_state;
	size_t floats =
		model->ssm_state * model->ssm_inner + sub_floor(model->ssm_kernel, 1) * channels;
	size_t size = min_size(floats * sizeof(float) * use->sequences, GB_SIZE_LIMIT - needs->kv);

	needs->kv += size;
	needs->state += size;
}

/* The last matrix of a layer's mixer shows which kind that is. */
static void add_context(const struct gb_gguf *model, const struct gb_use *use, const char *name,
			struct gb_needs *needs)
{
	size_t layer;
	char *rest;

	if (!starts_with(name, "blk."))
		return;
	layer = strtoul(name + strlen("blk."), &rest, 10);
	if (layer >= sub_floor(model->layers, model->shared_layers))
		return;
	if (!strcmp(rest, ".attn_output.weight") || !strcmp(rest, ".attn_out.weight"))
		add_attention(model, use, layer, needs);
	else if (!strcmp(rest, ".ssm_out.weight"))
		add_recurrence(model, use, needs);
}

/* The logits come last, and take the place of the attention mask and the activations. */
static size_t scratch_for(const struct gb_gguf *model, size_t context)
{
	const struct gb_ggml_item *output = output_of(model);
	size_t vocabulary = output ? min_size((size_t)output->tensor.ne[1], UINT32_MAX) : 0;
	size_t logits = sizeof(float) * (vocabulary + model->width);
	size_t inner = sizeof(float) * ACTIVATIONS * model->width + MASK_BYTES * context;

	return GB_MICRO_BATCH * max_size(logits, inner);
}

bool gb_needs_of(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs)
{
	const struct gb_ggml_item *output = output_of(model);
	struct gb_ggml_item *items = calloc(model->tensors.count, sizeof(*items));
	size_t count = 0;
	bool laid_out;

	*needs = (struct gb_needs){ .bytes = model->bytes,
				    .experts_used = model->experts_used,
				    .queries_per_head = 1,
				    .micro_batch = GB_MICRO_BATCH,
				    .context = use->context,
				    .streams = use->sequences,
				    .scratch = scratch_for(model, use->context),
				    .slots = use->sequences,
				    .fixed_scratch = scratch_for(model, 0) };
	snprintf(needs->architecture, sizeof(needs->architecture), "%s", model->architecture);
	snprintf(needs->kv_type, sizeof(needs->kv_type), "%s", use->key_type->name);
	for (size_t i = 0; items && i < model->tensors.count; i++) {
		const struct gb_ggml_item *item = &model->tensors.at[i];

		add_context(model, use, item->tensor.name, needs);
		if (item != output && strstr(item->tensor.name, "token_embd."))
			continue;
		if (item != output && !starts_with(item->tensor.name, "blk."))
			needs->unread += item->size;
		items[count++] = *item;
	}
	laid_out = gb_needs_lay_out(needs, items, count);
	needs->layers = model->layers;
	needs->expert_count = model->experts;
	free(items);
	return laid_out;
}
