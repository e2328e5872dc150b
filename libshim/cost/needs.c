#include "cost/needs.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

#define CONTEXT_UNIT 256
/* For each token of a micro-batch: floats in units of the width, and bytes for each KV cell. */
#define ACTIVATIONS 10
#define MASK_BYTES 6
/* What ggml's own pool grows to. */
#define POOL (32 * MiB)

struct gb_use gb_usual_use(void)
{
	return (struct gb_use){ .context = 4096,
				.sequences = 1,
				.micro_batch = GB_MICRO_BATCH,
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

/* Of so many layers, the last sees the whole context. Older files leave that to the engine. */
static size_t window_period(const struct gb_gguf *model)
{
	static const struct {
		const char *architecture;
		size_t period;
	} known[] = { { "cohere2", 4 },
		      { "gemma2", 2 },
		      { "gemma3", 6 },
		      { "gpt-oss", 2 },
		      { "gptoss", 2 } };

	if (model->window_pattern.of[0])
		return model->window_pattern.of[0];
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (!strcmp(known[i].architecture, model->architecture))
			return known[i].period;
	return 1;
}

static size_t cells_in(const struct gb_gguf *model, const struct gb_use *use, size_t layer)
{
	size_t cells = use->context;
	bool slides = model->window_pattern.count > 1 ? gb_in_layer(&model->window_pattern, layer) :
							(layer + 1) % window_period(model);

	if (model->window && slides)
		cells = min_size(cells, model->window * use->sequences + use->micro_batch);
	return round_up(cells, CONTEXT_UNIT);
}

static size_t cell_bytes(const struct gb_gguf *model, const struct gb_use *use, size_t layer)
{
	size_t heads = gb_in_layer(&model->heads, layer);
	size_t kv_heads = model->kv_heads.count ? gb_in_layer(&model->kv_heads, layer) : heads;
	size_t usual = model->width / max_size(heads, 1);
	size_t key = model->key_length ? model->key_length : usual;
	size_t value = model->value_length ? model->value_length : usual;

	/* Latent values are a view of the keys. */
	if (model->latent_rank && kv_heads == 1)
		value = 0;
	return gb_type_bytes(use->key_type, kv_heads * key) +
	       gb_type_bytes(use->value_type, kv_heads * value);
}

/* A hybrid model's recurrent layers have no such tensor, and a state too small to count. */
static void add_kv(const struct gb_gguf *model, const struct gb_use *use, const char *name,
		   struct gb_needs *needs)
{
	size_t layer;
	char *rest;

	if (!starts_with(name, "blk."))
		return;
	layer = strtoul(name + strlen("blk."), &rest, 10);
	if (layer >= model->layers ||
	    (strcmp(rest, ".attn_output.weight") != 0 && strcmp(rest, ".attn_out.weight") != 0))
		return;
	needs->kv =
		min_size(needs->kv + cells_in(model, use, layer) * cell_bytes(model, use, layer),
			 GB_SIZE_LIMIT);
	needs->kv_tensors += 2;
}

/* The logits come last, and take the place of the attention mask and the activations. */
static size_t scratch_for(const struct gb_gguf *model, const struct gb_use *use)
{
	const struct gb_ggml_item *output = output_of(model);
	size_t vocabulary = output ? min_size((size_t)output->tensor.ne[1], UINT32_MAX) : 0;
	size_t logits = sizeof(float) * (vocabulary + model->width);
	size_t inner = sizeof(float) * ACTIVATIONS * model->width + MASK_BYTES * use->context;

	return min_size(min_size(use->micro_batch, use->context) * max_size(logits, inner),
			GB_SIZE_LIMIT) +
	       POOL + use->extra;
}

void gb_needs_for(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs)
{
	needs->kv = needs->kv_tensors = 0;
	for (size_t i = 0; i < model->tensors.count; i++)
		add_kv(model, use, model->tensors.at[i].tensor.name, needs);
	needs->scratch = scratch_for(model, use);
}

bool gb_needs_of(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs)
{
	const struct gb_ggml_item *output = output_of(model);
	struct gb_ggml_item *items = calloc(model->tensors.count, sizeof(*items));
	size_t count = 0;

	*needs = (struct gb_needs){ 0 };
	for (size_t i = 0; items && i < model->tensors.count; i++) {
		const struct gb_ggml_item *item = &model->tensors.at[i];

		if (item != output && strstr(item->tensor.name, "token_embd."))
			continue;
		if (item != output && !starts_with(item->tensor.name, "blk."))
			needs->unread += item->size;
		items[count++] = *item;
	}
	gb_ggml_lay_out(items, count, &needs->weights);
	free(items);
	if (!needs->weights.layout)
		return false;

	for (size_t i = 0; i < count; i++) {
		const struct gb_tensor *tensor = &needs->weights.layout->tensors[i];

		needs->experts += gb_is_per_expert(tensor) ? tensor->size : 0;
		needs->matrices += tensor->role == GB_ROLE_MATRIX ? tensor->size : 0;
	}
	gb_needs_for(model, use, needs);
	return true;
}
