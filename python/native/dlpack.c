/*
 * DLPack views of a buffer. Their deleters are called by other libraries, on any thread, with or
 * without the GIL and even after Python has ended, so the references are counted here.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "greenboost.h"

/* Of Python's stable ABI, so that one build needs no headers and serves every version. */
void *PyCapsule_New(void *pointer, const char *name, void (*destructor)(void *capsule));
void *PyCapsule_GetPointer(void *capsule, const char *name);
int PyCapsule_IsValid(void *capsule, const char *name);
void *PyErr_NoMemory(void);

#define HOLD "greenboost.hold"
/* A consumer that takes a view over renames its capsule. */
#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

/* The next three are DLPack's ABI. */
struct dl_tensor {
	void *data;
	int32_t device_type, device_id;
	int32_t ndim;
	uint8_t code, bits;
	uint16_t lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
};

struct dl_legacy {
	struct dl_tensor tensor;
	void *context;
	void (*deleter)(struct dl_legacy *self);
};

struct dl_versioned {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct dl_versioned *self);
	uint64_t flags;
	struct dl_tensor tensor;
};

struct hold {
	atomic_size_t references;
	const struct greenboost_buffer *buffer;
};

struct view {
	struct dl_legacy legacy;
	struct dl_versioned versioned;
	struct hold *hold;
	int64_t axes[]; /* the shape, then the strides */
};

/* If the GPU cannot be waited for, the memory stays: a kernel may still be using it. */
static void let_go(struct hold *hold)
{
	if (--hold->references)
		return;
	greenboost_free(hold->buffer);
	free(hold);
}

static void destroy_hold(void *capsule)
{
	let_go(PyCapsule_GetPointer(capsule, HOLD));
}

/* Takes @buffer over, even if it fails. This and gb_python_view() need the GIL. */
GB_EXPORT void *gb_python_hold(const struct greenboost_buffer *buffer)
{
	struct hold *hold = malloc(sizeof(*hold));
	void *capsule;

	if (!hold) {
		greenboost_free(buffer);
		return PyErr_NoMemory();
	}
	*hold = (struct hold){ 1, buffer };
	capsule = PyCapsule_New(hold, HOLD, destroy_hold);
	if (!capsule)
		let_go(hold);
	return capsule;
}

static void delete_view(struct view *view)
{
	let_go(view->hold);
	free(view);
}

static void delete_legacy(struct dl_legacy *self)
{
	delete_view(self->context);
}

static void delete_versioned(struct dl_versioned *self)
{
	delete_view(self->context);
}

static void destroy_if_untaken(void *capsule)
{
	if (PyCapsule_IsValid(capsule, LEGACY))
		delete_legacy(PyCapsule_GetPointer(capsule, LEGACY));
	else if (PyCapsule_IsValid(capsule, VERSIONED))
		delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
}

/* A capsule with a copy of @tensor, which keeps the buffer of @holder alive. */
GB_EXPORT void *gb_python_view(void *holder, const struct dl_tensor *tensor, bool versioned)
{
	struct hold *hold = PyCapsule_GetPointer(holder, HOLD);
	size_t bytes = (size_t)tensor->ndim * sizeof(int64_t);
	struct dl_tensor copy = *tensor;
	struct view *view;
	void *capsule;

	if (!hold)
		return NULL;
	view = malloc(sizeof(*view) + 2 * bytes);
	if (!view)
		return PyErr_NoMemory();
	copy.shape = memcpy(view->axes, tensor->shape, bytes);
	copy.strides = memcpy(view->axes + tensor->ndim, tensor->strides, bytes);
	view->legacy = (struct dl_legacy){ copy, view, delete_legacy };
	view->versioned = (struct dl_versioned){ 1, 1, view, delete_versioned, 0, copy };
	view->hold = hold;
	hold->references++;

	capsule = versioned ? PyCapsule_New(&view->versioned, VERSIONED, destroy_if_untaken) :
			      PyCapsule_New(&view->legacy, LEGACY, destroy_if_untaken);
	if (!capsule)
		delete_view(view);
	return capsule;
}
