#include "static_ggml.h"

#include <stdlib.h>
#include <string.h>

#include "common/check.h"

#define ALIGNMENT 128
#define PADDING 512
#define MAX_WORDS 32

/*
 * A letter for each entry of a table, as function() has them. The pointer to its owner comes next.
 * The first of these is version 3, and the others change one thing.
 */
static const struct release {
	const char *name;
	int version;
	const char *device, *type, *backend;
} releases[] = {
	{ "none", 3, "nxxxxstx-xxxxxx", "na-l-z--", "nxxxxxxx----cxxx" },
	{ "older", 1, "nxxxxstx-xxxxxx", "nal-z-", "nxxxxx----cxx" },
	{ "newer", 4, "nxxxxstx-xxxxxxxx", "na--l-z---", "nxxxxx-xxxx----cxxxxxx" },
	{ "other-device", .device = "nxxxxxstx-xxxxxx" },
	{ "other-type", .type = "naxl-z--" },
	{ "other-backend", .backend = "nxxxxxxxcxxx" },
	{ "two-runs", .backend = "nxxx----x----cxxx" },
};

struct real_graph {
	int size, count, leaves;
	struct ggml_tensor **nodes;
	void *later[16];
};

#define NAME(name) #name,
__attribute__((used)) static const char *const operations[] = { GGML_OPS(NAME) };

/* The real one's context is a vector of its devices. */
static struct {
	int version;
	void *name, *count, *device, *proc_address, *context;
} registration;

static struct release release;
static const char *oddity;
static void **device, *type[MAX_WORDS];
static _Thread_local struct ggml_cgraph *computing;

static bool is_odd(const char *how)
{
	return !strcmp(oddity, how);
}

static const char *name(const void *object)
{
	return object == &registration ? "CUDA" : "CUDA0";
}

/* For each entry that the shim has no business calling. */
static void forbidden(void)
{
	abort();
}

static size_t count(void)
{
	return 1;
}

static void *get_device(void)
{
	return device;
}

static void *get_type(void)
{
	return type;
}

static size_t alignment(void)
{
	return ALIGNMENT;
}

static size_t size_of(const void *from, const struct ggml_tensor *t)
{
	size_t bytes = t->nb[0];

	CHECK(from == type);
	for (int i = 0; i < 4; i++)
		bytes += (size_t)(t->ne[i] - 1) * t->nb[i];
	return is_odd("other-shapes") ? 0 : bytes + PADDING;
}

static int init_tensor(struct ggml_buffer *buffer, struct ggml_tensor *t)
{
	return t->data - buffer->base >= buffer->size;
}

static struct ggml_buffer *allocate(const void *from, size_t size)
{
	struct ggml_buffer *buffer = malloc(sizeof(*buffer));

	CHECK(buffer);
	*buffer = (struct ggml_buffer){ forbidden, forbidden, init_tensor, from, .size = size };
	CU(cuMemAlloc_v2(&buffer->base, size));
	if (is_odd("other-buffers"))
		buffer->usage = 7;
	return buffer;
}

static int compute(void *backend, struct real_graph *graph)
{
	CHECK(backend && graph);
	return computing->launch(computing->data);
}

static void **start(void);

static void *function(char letter)
{
	static const char letters[] = "nstalzcx";
	void *const functions[] = { name,      start,	get_type, allocate,
				    alignment, size_of, compute,  forbidden };

	return letter == '-' ? NULL : functions[strchr(letters, letter) - letters];
}

static void fill(void **table, const char *shape, void *owner)
{
	for (; *shape; shape++)
		*table++ = function(*shape);
	*table = owner;
}

static void **start(void)
{
	static char guid[16];
	static void *backend[MAX_WORDS] = { guid };

	fill(backend + 1, release.backend, device);
	return backend;
}

void static_ggml_register(const char *how)
{
	static void *vector[3];

	oddity = how;
	release = releases[0];
	for (const struct release *at = releases; at < releases + ARRAY_SIZE(releases); at++) {
		if (!is_odd(at->name))
			continue;
		release.version = at->version ? at->version : release.version;
		release.device = at->device ? at->device : release.device;
		release.type = at->type ? at->type : release.type;
		release.backend = at->backend ? at->backend : release.backend;
	}
	device = calloc(MAX_WORDS, sizeof(*device));
	CHECK(device);
	fill(device, release.device, &registration);
	fill(type, release.type, device);
	vector[0] = &device;
	if (!is_odd("unregistered"))
		registration = (typeof(registration)){ release.version, name, count,
						       get_device,	NULL, vector };
}

/* Whatever is now in the place of @letter, which the shim may have replaced. */
static void *entry(void *const *table, const char *shape, char letter)
{
	return table[strchr(shape, letter) - shape];
}

static size_t pass_on_size(const struct ggml_buffer_type *buft, const struct ggml_tensor *t)
{
	(void)buft;
	return ((typeof(&size_of))entry(type, release.type, 'z'))(type, t);
}

static struct ggml_buffer *pass_on_allocation(const struct ggml_buffer_type *buft, size_t size)
{
	(void)buft;
	return ((typeof(&allocate))entry(type, release.type, 'a'))(type, size);
}

const struct ggml_buffer_type *static_ggml_buffer_type(void)
{
	static const struct ggml_buffer_type buft = { .alloc_buffer = pass_on_allocation,
						      .get_alignment = (void *)alignment,
						      .get_alloc_size = pass_on_size };

	return &buft;
}

static int pass_on_graph(struct ggml_backend *backend, struct ggml_cgraph *graph, int batch)
{
	struct real_graph part = { .count = graph->count, .nodes = graph->nodes };
	void **real = backend->guid;

	(void)batch;
	computing = graph;
	if (is_odd("other-graphs"))
		part.nodes = (void *)&part.later;
	for (int i = 0; is_odd("renumbered") && i < graph->count; i++)
		if (graph->nodes[i]->op == GGML_OP_VIEW)
			graph->nodes[i]->op = GGML_OP_MUL_MAT;
	return ((typeof(&compute))entry(real + 1, release.backend, 'c'))(real, &part);
}

struct ggml_backend *static_ggml_backend(void)
{
	struct ggml_backend *backend = calloc(1, sizeof(*backend));

	CHECK(backend);
	backend->guid =
		((void *(*)(void *, void *))entry(device, release.device, 's'))(device, NULL);
	backend->compute = pass_on_graph;
	return backend;
}

void static_ggml_run_dry(void)
{
	struct ggml_tensor t = { .ne = { 8, 8, 1, 1 }, .nb = { 4, 32, 256, 256 } };

	if (!is_odd("other-tensors"))
		strcpy(t.name, "blk.0.attn_q.weight");
	free(static_ggml_backend());
	for (int i = 0; i < 20; i++)
		pass_on_size(NULL, &t);
}
