#include "cost/needs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "cost/types.h"

/* For each token of a micro-batch: about what its activations take, whatever the context. */
#define ACTIVATIONS (256 * KiB)

static size_t values_in(const struct gb_ggml_tensor *t)
{
	return (size_t)(t->ne[0] * t->ne[1] * t->ne[2] * t->ne[3]);
}

/* The GPU gets the embedding only if that is also the output matrix. */
static bool is_output(const struct gb_ggml_tensor *t)
{
	return !strcmp(t->name, "output.weight") || !strcmp(t->name, "token_embd.weight");
}

bool gb_needs_lay_out(struct gb_needs *needs, const struct gb_ggml_item *items, size_t count)
{
	gb_ggml_lay_out(items, count, &needs->weights);
	for (size_t i = 0; needs->weights.layout && i < count; i++) {
		const struct gb_tensor *tensor = &needs->weights.layout->tensors[i];

		if (gb_is_per_expert(tensor)) {
			needs->experts += tensor->size;
			needs->expert_values += values_in(&items[i].tensor);
			needs->expert_count = tensor->experts;
		} else if (tensor->role == GB_ROLE_MATRIX) {
			needs->matrices += tensor->size;
			needs->matrix_values += values_in(&items[i].tensor);
		}
		if (is_output(&items[i].tensor))
			needs->vocabulary = (size_t)items[i].tensor.ne[1];
		if (starts_with(items[i].tensor.name, "blk.") && tensor->layer < GB_MAX_LAYERS)
			needs->layers = max_size(needs->layers, tensor->layer + 1);
	}
	return needs->weights.layout;
}

/* A KV tensor has a row for each token, and a matrix for each stream. Anything else gives 0. */
static size_t cells_of(const struct gb_ggml_tensor *t)
{
	bool rows = gb_ggml_is_kv(t) || starts_with(t->name, "cache_idx_k");

	return rows && !strstr(t->name, "_rot_") ? (size_t)(t->ne[1] * t->ne[2]) : 0;
}

static void add_context(struct gb_needs *needs, const struct gb_ggml_items *items)
{
	for (size_t i = 0; i < items->count; i++) {
		const struct gb_ggml_tensor *t = &items->at[i].tensor;
		const struct gb_type *type = gb_type_numbered((uint64_t)t->type);

		if (cells_of(t) <= needs->context)
			continue;
		needs->context = cells_of(t);
		needs->streams = (size_t)t->ne[2];
		snprintf(needs->kv_type, sizeof(needs->kv_type), "%s", type ? type->name : "");
	}
	for (size_t i = 0; i < items->count; i++) {
		const struct gb_ggml_item *item = &items->at[i];
		size_t cells = cells_of(&item->tensor);

		needs->kv += item->room;
		needs->kv_tensors += cells != 0;
		if (!cells)
			needs->state += item->room;
		else if (cells < needs->context)
			needs->windows += item->room;
	}
}

bool gb_needs_seen(struct gb_needs *needs, const struct gb_dry_run *run)
{
	*needs = (struct gb_needs){
		.experts_used = run->experts_used,
		.queries_per_head = max_size(run->queries_per_head, 1),
		.micro_batch = run->micro_batch ? run->micro_batch : GB_MICRO_BATCH,
		.streams = 1,
		.slots = 1,
		.scratch = run->scratch,
	};
	if (!run->understood || !gb_needs_lay_out(needs, run->weights.at, run->weights.count))
		return false;
	needs->bytes = needs->weights.size + run->host_weights;
	needs->fixed_scratch =
		min_size(run->scratch, run->logits + ACTIVATIONS * needs->micro_batch);
	add_context(needs, &run->context);
	if (needs->layers && (needs->experts_used || !needs->experts))
		return true;
	free(needs->weights.layout);
	needs->weights.layout = NULL;
	return false;
}

static size_t scaled(size_t size, size_t fixed, double factor)
{
	double grown = (double)sub_floor(size, fixed) * factor;

	return fixed + (grown < (double)GB_SIZE_LIMIT ? (size_t)grown : GB_SIZE_LIMIT);
}

struct gb_needs gb_needs_at(const struct gb_needs *needs, size_t context)
{
	struct gb_needs other = *needs;
	double factor = needs->context ? (double)context / (double)needs->context : 1;

	other.context = context;
	other.kv = scaled(needs->kv, needs->state + needs->windows, factor);
	other.scratch = scaled(needs->scratch, needs->fixed_scratch, factor);
	return other;
}
