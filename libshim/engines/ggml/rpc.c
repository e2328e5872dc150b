#include "engines/ggml/rpc.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "balance/afterwards.h"
#include "balance/usage.h"
#include "base/loader.h"
#include "base/log.h"
#include "budget/accounts.h"
#include "engines/ggml/build.h"
#include "engines/ggml/layout.h"
#include "memory/region.h"

/* A model has three on each GPU. */
#define MAX_BUFFERS (4 * GB_MAX_DEVICES)
/* So many graphs are read for each buffer, after any has come or gone. A step has one a GPU. */
#define GRAPHS_READ 8
/* A graph has to use all but this fraction of a buffer, because the rest will be read in place. */
#define UNUSED_SHARE 4

static void *(*_Atomic base_of)(void *buffer);

/* Its name has had "ggml-" before it since 2026. */
bool gb_is_rpc_server(void)
{
	return strstr(program_invocation_short_name, "rpc-server");
}

/* Inside the gate. The server's own record is left alone, as the backend chooses kernels by it. */
static int usage(void *buffer)
{
	const struct gb_region *region = gb_region_find((CUdeviceptr)base_of(buffer));

	return region && region->trust == GB_TRUST_WEIGHTS ? GB_GGML_USAGE_WEIGHTS : 0;
}

bool gb_rpc_bind(struct gb_ggml *ggml, const void *near)
{
	base_of = gb_lookup_near(near, "ggml_backend_buffer_get_base");
	ggml->usage = usage;
	return base_of;
}

static bool lies_in(const struct gb_ggml_tensor *t, struct gb_range range)
{
	return t && !t->view_src && (uint64_t)t->data - range.start < range.size;
}

/* False if the graph computes into @range, or memory ran out. A tensor may be listed many times. */
static bool list_leaves(const struct gb_ggml *ggml, void *graph, struct gb_range range,
			struct gb_ggml_items *items)
{
	struct gb_ggml_tensor **nodes;
	int count = gb_ggml_nodes(ggml, graph, &nodes);

	for (int i = 0; i < count; i++) {
		if (lies_in(nodes[i], range) && nodes[i]->op)
			return false;
		for (size_t s = 0; s < ARRAY_SIZE(nodes[i]->src); s++) {
			const struct gb_ggml_tensor *t = nodes[i]->src[s];

			if (lies_in(t, range) &&
			    (t->op || !gb_ggml_items_add(items, t, ggml->nbytes(t), 0)))
				return false;
		}
	}
	return true;
}

static uint64_t address(const struct gb_ggml_item *item)
{
	return (uint64_t)item->tensor.data;
}

static int by_address(const void *left, const void *right)
{
	return (address(left) > address(right)) - (address(left) < address(right));
}

static bool has_layers(const struct gb_ggml_items *items)
{
	for (size_t i = 0; i < items->count; i++)
		if (starts_with(items->at[i].tensor.name, "blk."))
			return true;
	return false;
}

/* Leaves each once, with room up to the next. Returns their bytes, or 0 if any two overlap. */
static size_t put_in_order(struct gb_ggml_items *items, struct gb_range range)
{
	uint64_t end = range.start + range.size;
	size_t kept = 0, bytes = 0;

	qsort(items->at, items->count, sizeof(*items->at), by_address);
	for (size_t i = 0; i < items->count; i++)
		if (!kept || address(&items->at[i]) != address(&items->at[kept - 1]) ||
		    items->at[i].size != items->at[kept - 1].size)
			items->at[kept++] = items->at[i];
	items->count = kept;
	while (kept--) {
		struct gb_ggml_item *item = &items->at[kept];

		item->room = end - address(item);
		if (item->size > item->room)
			return 0;
		bytes += item->size;
		end = address(item);
	}
	return bytes;
}

static bool describe(struct gb_ggml_items *items, struct gb_range range)
{
	struct gb_hint hint;

	if (put_in_order(items, range) < range.size - range.size / UNUSED_SHARE)
		return false;
	gb_ggml_lay_out(items->at, items->count, &hint);
	if (!hint.layout)
		return false;
	for (size_t i = 0; i < hint.layout->count; i++)
		hint.layout->tensors[i].offset += address(items->at) - range.start;
	gb_ggml_start_fast_path();
	if (gb_describe_afterwards(range.start, hint.layout))
		return true;
	free(hint.layout);
	return false;
}

/* The server serves one client at a time, on one thread. */
void gb_rpc_find_weights(const struct gb_ggml *ggml, void *graph)
{
	static _Thread_local uint64_t last_sum;
	static _Thread_local int graphs_left;
	struct gb_range ranges[MAX_BUFFERS];
	size_t count = gb_has_spilled() ? gb_followed_scratch(ranges, MAX_BUFFERS) : 0;
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += ranges[i].start + ranges[i].size;
	if (sum != last_sum)
		graphs_left = GRAPHS_READ * (int)count;
	last_sum = sum;
	if (!graphs_left)
		return;
	graphs_left--;
	for (size_t i = 0; i < count; i++) {
		struct gb_ggml_items items = { 0 };

		if (list_leaves(ggml, graph, ranges[i], &items) && has_layers(&items) &&
		    !describe(&items, ranges[i]) && graphs_left < (int)count)
			gb_notice_once(
				"no graph of this client's uses most of its weights, so "
				"those that spill are read slowly; give the server whole layers");
		gb_ggml_items_clear(&items);
	}
}
