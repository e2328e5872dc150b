/*
 * Three entries of the CUDA backend's tables show what hooks.c sees of a shared ggml: the program
 * asks the size of each tensor, allocates their sum, and then announces each at its address.
 */
#include "engines/ggml/buffers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/alloc.h"
#include "budget/budget.h"
#include "engines/ggml/build.h"
#include "engines/ggml/layout.h"
#include "engines/ggml/structs.h"

/* Far more than any model has. A program that only ever asks must not grow the list for ever. */
#define MAX_TENSORS 65536
/* A dry run asks about more than this. */
#define MANY_TENSORS 16

/* ggml tells its own buffers by their first entry, and its own types by theirs. */
struct buffer {
	void *free_buffer, *get_base;
	int (*init_tensor)(struct buffer *buffer, struct gb_ggml_tensor *tensor);
};

/* One backend is watched. Set before any of the hooks below can be reached. */
static struct {
	const struct gb_ggml *ggml;
	bool loaded;
	struct buffer *(*allocate)(void *type, size_t size);
	size_t (*alignment)(void *type);
	size_t (*size)(void *type, const struct gb_ggml_tensor *tensor);
} real;

static _Atomic typeof(((struct buffer *)0)->init_tensor) real_init_tensor;

/* The tensors whose size was asked for. If two threads mix theirs, no sum will match. */
static struct gb_ggml_items asked;
static size_t shown, named; /* of all tensors so far */
static pthread_mutex_t asked_lock = PTHREAD_MUTEX_INITIALIZER;

/* The buffer that this thread has just allocated, until its tensors have all been announced. */
static _Thread_local struct {
	const struct buffer *buffer;
	struct gb_ggml_items items;
	size_t next;
	uint64_t addr; /* of that one */
} filling;

/* Weights are named. The nodes of a graph, which are asked about at every step, have an op. */
static size_t get_alloc_size(void *type, const struct gb_ggml_tensor *tensor)
{
	size_t size = real.size(type, tensor);
	bool wanted = gb_ggml_is_known(real.ggml->name, tensor) && !tensor->op && !tensor->data &&
		      !tensor->view_src && tensor->name[0] && real.ggml->nbytes(tensor) <= size;

	pthread_mutex_lock(&asked_lock);
	shown++;
	named += wanted;
	if (!wanted || asked.count == MAX_TENSORS ||
	    !gb_ggml_items_add(&asked, tensor, real.ggml->nbytes(tensor),
			       round_up(size, real.alignment(type))))
		asked.count = 0;
	pthread_mutex_unlock(&asked_lock);
	return size;
}

static bool is_as_predicted(const struct gb_ggml_tensor *tensor)
{
	const struct gb_ggml_tensor *predicted = &filling.items.at[filling.next].tensor;

	return (uint64_t)tensor->data == filling.addr && tensor->buffer == filling.buffer &&
	       !memcmp(tensor->ne, predicted->ne, sizeof(tensor->ne)) &&
	       !memcmp(tensor->nb, predicted->nb, sizeof(tensor->nb));
}

/* Without an owner a region is never certified, so a wrong guess is never acted on. */
static int init_tensor(struct buffer *buffer, struct gb_ggml_tensor *tensor)
{
	if (buffer == filling.buffer && !tensor->view_src) {
		bool right = is_as_predicted(tensor);

		filling.addr += filling.items.at[filling.next++].room;
		if (right && filling.next == filling.items.count)
			gb_set_owner((uint64_t)tensor->data, buffer);
		if (!right || filling.next == filling.items.count) {
			filling.buffer = NULL;
			gb_ggml_items_clear(&filling.items);
		}
	}
	return real_init_tensor(buffer, tensor);
}

/* The first of the last items that add up to @size, or else their count. */
static size_t first_within(const struct gb_ggml_items *items, size_t size)
{
	size_t first = items->count, sum = 0;

	while (first && sum < size)
		sum += items->at[--first].room;
	return sum == size ? first : items->count;
}

static bool holds_weights(const void *buffer)
{
	return real.ggml->usage((void *)buffer) == GB_GGML_USAGE_WEIGHTS;
}

static struct buffer *alloc_buffer(void *type, size_t size)
{
	struct buffer *buffer;
	struct gb_hint hint;

	if (gb_thread_hint || !gb_hooks_active())
		return real.allocate(type, size);
	/* The usage is set unseen, but always before the buffer for activations is allocated. */
	gb_certify_weights_if(holds_weights);

	filling.buffer = NULL;
	gb_ggml_items_clear(&filling.items);
	pthread_mutex_lock(&asked_lock);
	filling.items = asked;
	asked = (struct gb_ggml_items){ 0 };
	pthread_mutex_unlock(&asked_lock);
	filling.next = first_within(&filling.items, size);

	/* A buffer that is not for named tensors holds activations, or in ollama a KV cache. */
	hint = (struct gb_hint){ .size = size, .stepped = !real.loaded };
	if (filling.next < filling.items.count) {
		gb_ggml_start_fast_path();
		gb_ggml_lay_out(filling.items.at + filling.next, filling.items.count - filling.next,
				&hint);
	}
	gb_thread_hint = &hint;
	buffer = real.allocate(type, size);
	gb_thread_hint = NULL;
	free(hint.layout);

	if (!buffer || (!real.loaded && !gb_structs_learn_buffer(buffer, type, size)) ||
	    !hint.addr || !buffer->init_tensor) {
		gb_ggml_items_clear(&filling.items);
		return buffer;
	}
	filling.buffer = buffer;
	filling.addr = hint.addr;
	real_init_tensor = buffer->init_tensor;
	buffer->init_tensor = init_tensor;
	return buffer;
}

bool gb_ggml_tensors_are_nameless(void)
{
	bool nameless;

	pthread_mutex_lock(&asked_lock);
	nameless = shown >= MANY_TENSORS && !named;
	pthread_mutex_unlock(&asked_lock);
	return nameless;
}

void gb_watch_ggml_buffers(const struct gb_ggml *ggml, const struct gb_ggml_tables *tables)
{
	real.ggml = ggml;
	real.loaded = tables->loaded;
	real.allocate = tables->types[0][tables->allocate];
	real.alignment = tables->types[0][tables->alignment];
	real.size = tables->types[0][tables->size];
	for (size_t i = 0; i < tables->count; i++) {
		tables->types[i][tables->allocate] = alloc_buffer;
		tables->types[i][tables->size] = get_alloc_size;
	}
}
