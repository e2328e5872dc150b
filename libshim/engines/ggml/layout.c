#include "engines/ggml/layout.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/loader.h"
#include "disk/digest.h"
#include "engines/ggml/backend.h"
#include "engines/ggml/build.h"

/* A smaller matrix is a norm or a convolution, which is read in place and would free little. */
#define LEAST_MATRIX (256 * KiB)

static bool is_router(const struct gb_ggml_tensor *t, size_t size)
{
	return strstr(t->name, ".ffn_gate_inp.weight") && t->nb[0] == sizeof(float) &&
	       t->ne[1] <= INT_MAX && t->nb[1] * (size_t)t->ne[1] == size;
}

/* Names choose only where a tensor lives and what is cached with it, never a result. */
static void classify(const struct gb_ggml_tensor *t, struct gb_tensor *out)
{
	bool per_expert = strstr(t->name, "exps.");
	/* The dimension that counts experts: the third of weights, the second of biases. */
	int dim = t->ne[2] > 1 ? 2 : 1;
	bool matrix = !starts_with(t->name, "cache_") && t->ne[dim] > 1;

	if (gb_ggml_is_kv(t)) {
		out->role = GB_ROLE_KV;
		out->sequence = t->nb[2];
	} else if (matrix && per_expert && t->ne[dim] <= INT_MAX && t->nb[0] &&
		   t->nb[dim] * (size_t)t->ne[dim] == out->size &&
		   (dim == 2 || strstr(t->name, ".bias"))) {
		out->role = dim == 2 ? GB_ROLE_EXPERTS : GB_ROLE_EXPERT_BIAS;
		out->experts = (unsigned int)t->ne[dim];
		out->stride = t->nb[dim];
		out->unit = t->nb[0];
	} else if (!matrix || (out->size < LEAST_MATRIX && !is_router(t, out->size))) {
		out->role = GB_ROLE_SMALL;
	} else {
		out->role = starts_with(t->name, "blk.") ? GB_ROLE_MATRIX : GB_ROLE_UNIQUE;
	}

	if (starts_with(t->name, "blk."))
		out->layer = (unsigned int)strtoul(t->name + strlen("blk."), NULL, 10);
	if (out->role == GB_ROLE_MATRIX && is_router(t, out->size)) {
		out->router = true;
		out->experts = (unsigned int)t->ne[1];
		out->stride = t->nb[1];
	}
}

/* "blk.7.ffn_up_exps.weight" and "blk.7.ffn_down_exps.bias" share "blk.7.". */
static bool same_layer(const char *a, const char *b)
{
	const char *end = strstr(a, "exps.");

	while (end > a && end[-1] != '.')
		end--;
	return !strncmp(a, b, (size_t)(end - a));
}

/* A group is named by the index of its first tensor. */
static unsigned int group_of(const struct gb_layout *layout, const struct gb_ggml_item *items,
			     size_t index)
{
	const struct gb_tensor *tensors = layout->tensors;

	for (size_t i = 0; i < index; i++)
		if (gb_is_per_expert(&tensors[i]) && tensors[i].experts == tensors[index].experts &&
		    same_layer(items[index].tensor.name, items[i].tensor.name))
			return tensors[i].group;
	return (unsigned int)index;
}

/* Only a few of such a layer's tensors say so in their names. */
static void mark_drafting_layers(struct gb_layout *layout, const struct gb_ggml_item *items)
{
	struct gb_tensor *tensors = layout->tensors;

	for (size_t i = 0; i < layout->count; i++) {
		if (!starts_with(items[i].tensor.name, "blk.") ||
		    !strstr(items[i].tensor.name, ".nextn."))
			continue;
		for (size_t other = 0; other < layout->count; other++)
			tensors[other].drafts |= tensors[other].layer == tensors[i].layer;
	}
}

static size_t room_for(const struct gb_ggml *ggml, void *buft, const struct gb_ggml_tensor *t)
{
	return round_up(ggml->alloc_size(buft, t), ggml->alignment(buft));
}

bool gb_ggml_items_add(struct gb_ggml_items *items, const struct gb_ggml_tensor *tensor,
		       size_t size, size_t room)
{
	if (items->count == items->capacity) {
		size_t capacity = 2 * items->capacity + 16;
		struct gb_ggml_item *grown = realloc(items->at, capacity * sizeof(*grown));

		if (!grown)
			return false;
		items->at = grown;
		items->capacity = capacity;
	}
	items->at[items->count++] = (struct gb_ggml_item){ *tensor, size, room, 0 };
	return true;
}

void gb_ggml_items_clear(struct gb_ggml_items *items)
{
	free(items->at);
	*items = (struct gb_ggml_items){ 0 };
}

/* The place of the last known field gives it away. */
bool gb_ggml_is_known(const char *(*name)(const void *), const struct gb_ggml_tensor *tensor)
{
	if (name(tensor) == tensor->name)
		return true;
	gb_ggml_build_fails("the tensors of this ggml are not recognised");
	return false;
}

uint64_t gb_ggml_name_digest(const struct gb_ggml_tensor *tensor)
{
	return gb_digest(tensor->name, strnlen(tensor->name, sizeof(tensor->name)));
}

/* cuBLAS multiplies the weights that are not quantised, and no hook sees one that is linked in. */
static void mark_hidden_readers(struct gb_layout *layout, const struct gb_ggml_item *items)
{
	if (gb_linked_ggml() != GB_GGML_WATCHED || gb_libraries_named("libcublas.so"))
		return;
	for (size_t i = 0; i < layout->count; i++)
		layout->tensors[i].hidden_reader = items[i].tensor.nb[0] <= sizeof(float);
}

void gb_ggml_lay_out(const struct gb_ggml_item *items, size_t count, struct gb_hint *hint)
{
	struct gb_layout *layout =
		count ? calloc(1, sizeof(*layout) + count * sizeof(layout->tensors[0])) : NULL;

	*hint = (struct gb_hint){ .layout = layout };
	for (size_t i = 0; layout && i < count; i++) {
		struct gb_tensor *out = &layout->tensors[layout->count++];

		out->offset = hint->size;
		out->size = items[i].size;
		out->name = gb_ggml_name_digest(&items[i].tensor);
		classify(&items[i].tensor, out);
		if (gb_is_per_expert(out))
			out->group = group_of(layout, items, i);
		hint->size += items[i].room;
	}
	if (!layout)
		return;
	mark_drafting_layers(layout, items);
	mark_hidden_readers(layout, items);
}

void gb_ggml_predict(const struct gb_ggml *ggml, const void *ctx, void *buft, struct gb_hint *hint)
{
	struct gb_ggml_items items = { 0 };
	struct gb_ggml_tensor *t = ggml->first_tensor(ctx);

	for (; t && gb_ggml_is_known(ggml->name, t); t = ggml->next_tensor(ctx, t))
		if (!t->data && !t->view_src &&
		    !gb_ggml_items_add(&items, t, ggml->nbytes(t), room_for(ggml, buft, t)))
			break;
	gb_ggml_lay_out(items.at, t ? 0 : items.count, hint);
	gb_ggml_items_clear(&items);
}

bool gb_ggml_confirm(const struct gb_ggml *ggml, const void *ctx, void *buft, uint64_t base,
		     size_t size)
{
	size_t offset = 0;

	for (struct gb_ggml_tensor *t = ggml->first_tensor(ctx); t; t = ggml->next_tensor(ctx, t)) {
		if (t->view_src || (uint64_t)t->data - base >= size)
			continue;
		if ((uint64_t)t->data != base + offset)
			return false;
		offset += room_for(ggml, buft, t);
	}
	return offset == size;
}
