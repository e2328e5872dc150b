#include "engines/ggml/structs.h"

#include <stdatomic.h>
#include <string.h>

#include "engines/ggml/build.h"
#include "engines/ggml/names.h"

/* Far more than ggml has. */
#define MAX_TYPES 256
#define MAX_NODES (1 << 24)
/* So many nodes at the start of a thread's first graph are checked, and the last of any. */
#define CHECKED_NODES 256
/* A row of this length needs no padding, and has whole blocks of any type. */
#define ROW ((size_t)4096 * 45)

/* What follows a buffer's table. */
struct buffer_end {
	void **type;
	void *context;
	size_t size;
	int usage;
};

/* The start of struct ggml_cgraph. The part up to the nodes has been this since 2023. */
struct graph {
	int size, count, leaf_count;
	struct gb_ggml_tensor **nodes;
	void *gradients, *accumulators, *leaves;
	/* How often each tensor is used, and the set of tensors that indexes that. */
	void *use_counts;
	size_t set_size;
	void *set_used, *set_keys;
};

_Static_assert(sizeof(struct graph) <= sizeof(struct gb_ggml_graph_room), "room for a graph");

typedef size_t (*size_fn)(void *type, const struct gb_ggml_tensor *tensor);

/* Set before any of the functions below can be reached. */
static struct {
	struct gb_image image;
	struct gb_names operations, unary;
	void *type;
	size_fn size;
	int size_entry;
} known;

/* These are 0 until they have been learnt. */
static atomic_size_t blocks[MAX_TYPES];
static atomic_int type_entry;
static atomic_bool graphs_foreign;

bool gb_structs_find_names(const struct gb_image *image)
{
	known.image = *image;
	known.operations = gb_find_names(image, GB_GGML_OPERATIONS);
	/* These serve only guesses, so they may be missing. */
	if (known.operations.count)
		known.unary = gb_find_names(image, GB_GGML_UNARY);
	return known.operations.count;
}

static const char *operation(const void *tensor)
{
	const struct gb_ggml_tensor *t = tensor;
	const char *name = gb_name_in(known.operations, t->op);
	int first_parameter;

	memcpy(&first_parameter, t->before_sources, sizeof(first_parameter));
	return strcmp(name, "UNARY") ? name : gb_name_in(known.unary, first_parameter);
}

/* The backend's size for a row whose blocks are a byte each. */
static size_t size_of_row(int type, size_t length)
{
	struct {
		struct gb_ggml_tensor tensor;
		char rest[256];
	} row = { .tensor = { .type = type, .ne = { (int64_t)length, 1, 1, 1 }, .nb = { 1 } } };

	return known.size(known.type, &row.tensor);
}

/* The elements in a block of a type that some real tensor has. 0 if the answers make no sense. */
static size_t block_of(int type)
{
	size_t count;

	if ((size_t)type >= MAX_TYPES)
		return 0;
	if (!blocks[type]) {
		count = size_of_row(type, 2 * ROW) - size_of_row(type, ROW);
		blocks[type] = count && ROW % count == 0 ? ROW / count : 0;
	}
	return blocks[type];
}

static bool is_quantised(int type)
{
	return block_of(type) > 1;
}

/* The first stride of a view may not be the size of an element, but that of what it views is. */
static size_t nbytes(const void *tensor)
{
	const struct gb_ggml_tensor *t = tensor, *root = t->view_src ? t->view_src : t;
	size_t block = block_of(t->type), bytes;

	if (block > 1)
		bytes = (size_t)t->ne[0] * t->nb[0] / block;
	else
		bytes = (root->type == t->type ? root : t)->nb[0] +
			(size_t)(t->ne[0] - 1) * t->nb[0];
	for (int i = 1; i < 4; i++)
		bytes += (size_t)(t->ne[i] - 1) * t->nb[i];
	return t->ne[0] > 0 && t->ne[1] > 0 && t->ne[2] > 0 && t->ne[3] > 0 ? bytes : 0;
}

/* If fields had moved, a name would lie over the address, or an offset stand without its view. */
static bool is_tensor(const struct gb_ggml_tensor *t)
{
	return (size_t)t->type < MAX_TYPES && (size_t)t->op < known.operations.count &&
	       (t->ne[0] | t->ne[1] | t->ne[2] | t->ne[3]) >= 0 && !((uintptr_t)t->data >> 56) &&
	       (t->view_src || !t->view_offs) && memchr(t->name, 0, sizeof(t->name));
}

static const char *name(const void *tensor)
{
	const struct gb_ggml_tensor *t = tensor;

	return is_tensor(t) && block_of(t->type) ? t->name : NULL;
}

static const struct buffer_end *end_of(const void *buffer, int entry)
{
	return (const struct buffer_end *)((void *const *)buffer + entry);
}

bool gb_structs_learn_buffer(const void *buffer, const void *type, size_t size)
{
	int entry = type_entry ? type_entry : gb_ggml_type_entry(&known.image, buffer, type);
	struct buffer_end end;

	if (entry < 0 || !gb_peek(&end, (uintptr_t)end_of(buffer, entry), sizeof(end)) ||
	    end.size != size || end.usage) {
		gb_ggml_build_fails("the buffers of this ggml are not recognised");
		return false;
	}
	type_entry = entry;
	return true;
}

static int usage(void *buffer)
{
	return type_entry ? end_of(buffer, type_entry)->usage : 0;
}

static size_t room(void *buffer, const void *tensor)
{
	void **type = type_entry ? end_of(buffer, type_entry)->type : NULL;
	size_fn size = type ? type[known.size_entry] : NULL;

	return size ? size(type, tensor) : nbytes(tensor);
}

static bool peek_tensor(struct gb_ggml_tensor *copy, const void *tensor)
{
	return gb_peek(copy, (uintptr_t)tensor, sizeof(*copy)) && is_tensor(copy);
}

/* The shape of a product shows that the names are numbered as the nodes are, and its sources. */
static bool is_node(struct gb_ggml_tensor *const *place)
{
	struct gb_ggml_tensor node, other;
	uintptr_t addr, word;

	if (!gb_peek(&addr, (uintptr_t)place, sizeof(addr)) || !peek_tensor(&node, (void *)addr) ||
	    (node.buffer && !gb_peek(&word, (uintptr_t)node.buffer, sizeof(word))) ||
	    (node.view_src && !peek_tensor(&other, node.view_src)))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(node.src); i++)
		if (node.src[i] && !peek_tensor(&other, node.src[i]))
			return false;
	if (strcmp(operation(&node), "MUL_MAT") != 0 && strcmp(operation(&node), "MUL_MAT_ID") != 0)
		return true;
	return peek_tensor(&other, node.src[0]) && other.ne[1] == node.ne[0];
}

/* A part of a graph has no size of its own. */
static bool is_graph(const struct graph *graph, int checked)
{
	if (graph->count < 0 || graph->count > (graph->size ? graph->size : MAX_NODES))
		return false;
	for (int i = 0; i < graph->count && i < checked; i++)
		if (!is_node(&graph->nodes[i]))
			return false;
	return is_node(&graph->nodes[graph->count - 1]);
}

/*
 * Later graphs are checked too, in case the entry that is taken to compute does something else, and
 * only happened to find a graph in its register. A scheduler's graph keeps its address.
 */
static bool accepts(void *addr)
{
	static _Thread_local void *last;
	struct graph graph;

	if (graphs_foreign || addr == last)
		return !graphs_foreign && addr;
	gb_peek(&graph, (uintptr_t)addr, sizeof(graph));
	if (!graph.count)
		return false;
	if (is_graph(&graph, last ? 0 : CHECKED_NODES)) {
		last = addr;
		return true;
	}
	graphs_foreign = true;
	gb_ggml_build_fails("the graphs of this ggml are not recognised");
	return false;
}

static int node_count(void *graph)
{
	return accepts(graph) ? ((const struct graph *)graph)->count : 0;
}

static struct gb_ggml_tensor **nodes(void *graph)
{
	return accepts(graph) ? ((struct graph *)graph)->nodes : NULL;
}

static bool is_readable(const void *addr)
{
	char byte;

	return gb_peek(&byte, (uintptr_t)addr, 1);
}

/*
 * As ggml makes a part of a graph. The fields that follow these are zeros, and among them is the
 * number by which the backend would take the part for the graph that it knows.
 */
static bool first_alone(void *addr, struct gb_ggml_graph_room *room)
{
	struct graph graph;

	gb_peek(&graph, (uintptr_t)addr, sizeof(graph));
	if (!graph.set_size || graph.set_size > MAX_NODES || !is_readable(graph.use_counts) ||
	    !is_readable(graph.set_used) || !is_readable(graph.set_keys))
		return false;
	graph.size = graph.leaf_count = 0;
	graph.gradients = graph.accumulators = graph.leaves = NULL;
	graph.count = 1;
	memset(room, 0, sizeof(*room));
	memcpy(room, &graph, sizeof(graph));
	return true;
}

bool gb_structs_bind(struct gb_ggml *ggml, const struct gb_ggml_tables *tables)
{
	known.type = tables->types[0];
	known.size_entry = tables->size;
	known.size = tables->types[0][tables->size];
	*ggml = (struct gb_ggml){ .name = name,
				  .nbytes = nbytes,
				  .node_count = node_count,
				  .nodes = nodes,
				  .operation = operation,
				  .usage = usage,
				  .room = room,
				  .is_quantised = is_quantised,
				  .first_alone = first_alone };
	/* That shows the entry to be the one for sizes, and where a tensor has its shape. */
	return block_of(GB_GGML_TYPE_F32) == 1;
}
