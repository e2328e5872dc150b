/*
 * A program that has ggml linked in, as ollama before 0.30 and a static llama.cpp do, makes no call
 * that hooks.c could intercept. But it reaches the CUDA backend through tables of functions, and
 * three entries of those show the same: it asks the size of each tensor, allocates their sum, and
 * then announces each at its address. compute.c finds its graphs.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "accel/accel.h"
#include "alloc/alloc.h"
#include "base/loader.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/symtab.h"
#include "budget/budget.h"
#include "engines/ggml/backend.h"
#include "engines/ggml/build.h"
#include "engines/ggml/layout.h"

/* The tables start as below in every version of the backend interface up to this one. */
#define LAST_API_VERSION 2
/* Far more than any model has. A program that only ever asks must not grow the list for ever. */
#define MAX_TENSORS 65536
/* A variable of ggml_backend_cuda_reg(). Until it is set, a call from here could deadlock. */
#define REGISTERED "_ZZ21ggml_backend_cuda_regE11initialized"

/* ggml tells its own buffers by their first entry, and its own types by theirs. */
struct buffer {
	void *free_buffer, *get_base;
	int (*init_tensor)(struct buffer *buffer, struct gb_ggml_tensor *tensor);
};

struct buffer_type {
	void *get_name;
	struct buffer *(*alloc_buffer)(struct buffer_type *type, size_t size);
	size_t (*get_alignment)(struct buffer_type *type);
	void *get_max_size;
	size_t (*get_alloc_size)(struct buffer_type *type, const struct gb_ggml_tensor *tensor);
};

/* One backend is watched. Set before any of the hooks below can be reached. */
static struct {
	struct buffer_type type;
	const char *(*name)(const void *tensor);
	size_t (*nbytes)(const void *tensor);
	int (*usage)(const void *buffer);
} real;

static _Atomic typeof(((struct buffer *)0)->init_tensor) real_init_tensor;
static const int *(*_Atomic real_backend_init)(void);

/* The tensors whose size was asked for. If two threads mix theirs, no sum will match. */
static struct gb_ggml_items asked;
static pthread_mutex_t asked_lock = PTHREAD_MUTEX_INITIALIZER;

/* The buffer that this thread has just allocated, until its tensors have all been announced. */
static _Thread_local struct {
	const struct buffer *buffer;
	struct gb_ggml_items items;
	size_t next;
	uint64_t addr; /* of that one */
} filling;

/* Weights are named. The nodes of a graph, which are asked about at every step, have an op. */
static size_t get_alloc_size(struct buffer_type *type, const struct gb_ggml_tensor *tensor)
{
	size_t size = real.type.get_alloc_size(type, tensor);
	bool wanted = gb_ggml_is_known(real.name, tensor) && !tensor->op && !tensor->data &&
		      !tensor->view_src && tensor->name[0];

	pthread_mutex_lock(&asked_lock);
	if (!wanted || asked.count == MAX_TENSORS ||
	    !gb_ggml_items_add(&asked, tensor, real.nbytes(tensor),
			       round_up(size, type->get_alignment(type))))
		asked.count = 0;
	pthread_mutex_unlock(&asked_lock);
	return size;
}

static bool is_as_predicted(const struct gb_ggml_tensor *tensor)
{
	const struct gb_ggml_tensor *predicted = &filling.items.at[filling.next].tensor;

	return (uint64_t)tensor->data == filling.addr &&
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
	return real.usage(buffer) == GB_GGML_USAGE_WEIGHTS;
}

static struct buffer *alloc_buffer(struct buffer_type *type, size_t size)
{
	struct buffer *buffer;
	struct gb_hint hint;

	if (gb_thread_hint || !gb_hooks_active())
		return real.type.alloc_buffer(type, size);
	/* The usage is set unseen, but always before the buffer for activations is allocated. */
	gb_certify_weights_if(holds_weights);

	filling.buffer = NULL;
	gb_ggml_items_clear(&filling.items);
	pthread_mutex_lock(&asked_lock);
	filling.items = asked;
	asked = (struct gb_ggml_items){ 0 };
	pthread_mutex_unlock(&asked_lock);
	filling.next = first_within(&filling.items, size);

	hint = (struct gb_hint){ .size = size };
	if (filling.next < filling.items.count) {
		gb_ggml_start_fast_path();
		gb_ggml_lay_out(filling.items.at + filling.next, filling.items.count - filling.next,
				&hint);
	}
	gb_thread_hint = &hint;
	buffer = real.type.alloc_buffer(type, size);
	gb_thread_hint = NULL;
	free(hint.layout);

	if (!buffer || !hint.addr || !buffer->init_tensor) {
		gb_ggml_items_clear(&filling.items);
		return buffer;
	}
	filling.buffer = buffer;
	filling.addr = hint.addr;
	real_init_tensor = buffer->init_tensor;
	buffer->init_tensor = init_tensor;
	return buffer;
}

void gb_ggml_start_fast_path(void)
{
	gb_accel_register(gb_ggml_adapter());
}

/* The disk counts as free memory only once there is an adapter, and the engine asks first. */
static void offer_disk(void)
{
	if (gb_options.disk[0])
		gb_ggml_start_fast_path();
}

/* The backend has registered itself. */
static void watch(const void *near)
{
	const int *(*api_version)(void) = gb_ggml_find(near, "ggml_backend_cuda_reg");
	struct buffer_type *(*type_of)(int) = gb_ggml_find(near, "ggml_backend_cuda_buffer_type");
	struct buffer_type *type;

	real.name = gb_ggml_find(near, "ggml_get_name");
	real.nbytes = gb_ggml_find(near, "ggml_nbytes");
	real.usage = gb_ggml_find(near, "ggml_backend_buffer_get_usage");
	if (!api_version || !type_of || !real.name || !real.nbytes || !real.usage ||
	    *api_version() > LAST_API_VERSION || !gb_watch_ggml_graphs(near, api_version())) {
		gb_ggml_identify_build();
		gb_ggml_build_fails("this program's ggml is not recognised");
		return;
	}
	offer_disk();
	for (int i = 0; i < GB_MAX_DEVICES && (type = type_of(i)); i++) {
		if (type->alloc_buffer == alloc_buffer || !type->get_alloc_size)
			continue;
		real.type = *type;
		type->alloc_buffer = alloc_buffer;
		type->get_alloc_size = get_alloc_size;
	}
}

static const int *backend_init(void)
{
	const int *registration = real_backend_init();

	if (registration && gb_hooks_active())
		watch((const void *)real_backend_init);
	return registration;
}

void *gb_dlsym_ggml(void *handle, const char *symbol)
{
	bool linked_in = !gb_lookup_near(__builtin_return_address(0), "ggml_get_name");
	bool cuda = linked_in && gb_lookup(handle, "ggml_backend_cuda_reg");
	/* Last, so that dlerror() is about the program's own look-up. */
	typeof(backend_init) *found = gb_real_dlsym()(handle, symbol), *before = NULL;

	if (cuda && found &&
	    (atomic_compare_exchange_strong(&real_backend_init, &before, found) || before == found))
		return backend_init;
	return found;
}

void gb_look_for_ggml(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static const volatile bool *registered;
	static unsigned long long generation;
	static bool searched;

	if (pthread_mutex_trylock(&lock))
		return;
	if (gb_options.disk[0] && generation != gb_loader_generation()) {
		generation = gb_loader_generation();
		if (gb_lookup_next(NULL, "ggml_get_first_tensor"))
			offer_disk();
	}
	if (!searched)
		registered = gb_program_symbol(REGISTERED);
	searched = true;
	if (registered && *registered && !real_backend_init) {
		registered = NULL;
		watch(NULL);
	}
	pthread_mutex_unlock(&lock);
}
