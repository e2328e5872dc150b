#include "engines/launch.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "engines/ggml_matmul.h"

bool gb_signatures_available(void)
{
	return gb_driver_version() >= GB_PARAM_INFO_SINCE && gb_cu.cuFuncGetName &&
	       gb_cu.cuFuncGetParamInfo && gb_cu.cuKernelGetName && gb_cu.cuKernelGetParamInfo;
}

static int by_handle(const void *left, const void *right)
{
	uintptr_t a = (uintptr_t)((const struct gb_signature *)left)->func;
	uintptr_t b = (uintptr_t)((const struct gb_signature *)right)->func;

	return (a > b) - (a < b);
}

static void free_signature(void *data)
{
	struct gb_signature *signature = data;

	if (!signature)
		return;
	free(signature->name);
	free(signature->params);
	free(signature);
}

/* A launch takes either kind of handle: the runtime passes a CUkernel, others a CUfunction. */
static const char *name_of(CUfunction func, bool *is_kernel)
{
	const char *name;

	*is_kernel = !gb_cu.cuKernelGetName(&name, (CUkernel)func);
	return *is_kernel || !gb_cu.cuFuncGetName(&name, func) ? name : NULL;
}

static bool read_params(struct gb_signature *signature, bool is_kernel)
{
	for (;;) {
		struct gb_param param, *grown;
		CUresult err;

		if (is_kernel)
			err = gb_cu.cuKernelGetParamInfo((CUkernel)signature->func,
							 signature->count, &param.offset,
							 &param.size);
		else
			err = gb_cu.cuFuncGetParamInfo(signature->func, signature->count,
						       &param.offset, &param.size);
		/* That error is the only way in which the driver says how many there are. */
		if (err)
			return err == CUDA_ERROR_INVALID_VALUE;
		grown = realloc(signature->params, (signature->count + 1) * sizeof(*grown));
		if (!grown)
			return false;
		grown[signature->count++] = param;
		signature->params = grown;
	}
}

static const struct gb_signature *learn(struct gb_signatures *known, CUfunction func,
					const char *name, bool is_kernel)
{
	struct gb_signature *signature = calloc(1, sizeof(*signature));

	if (!signature)
		return NULL;
	signature->func = func;
	signature->name = strdup(name);
	if (!signature->name || !read_params(signature, is_kernel) ||
	    !tsearch(signature, &known->root, by_handle)) {
		free_signature(signature);
		return NULL;
	}
	signature->ggml = gb_ggml_recognise(name, signature->params, signature->count);
	return signature;
}

const struct gb_signature *gb_signature_of(struct gb_signatures *known, CUfunction func)
{
	struct gb_signature key = { .func = func }, **node, *stale;
	bool is_kernel;
	const char *name = func ? name_of(func, &is_kernel) : NULL;

	if (!name)
		return NULL;
	node = tfind(&key, &known->root, by_handle);
	if (node && !strcmp((*node)->name, name))
		return *node;

	/* A module was unloaded, and its handle now means another kernel. */
	if (node) {
		stale = *node;
		tdelete(stale, &known->root, by_handle);
		free_signature(stale);
	}
	return learn(known, func, name, is_kernel);
}

void gb_signatures_clear(struct gb_signatures *known)
{
	tdestroy(known->root, free_signature);
	known->root = NULL;
}

static void visit_words(const char *bytes, size_t size,
			void (*visit)(CUdeviceptr word, bool alone, void *data), void *data)
{
	CUdeviceptr word;

	for (size_t at = 0; bytes && at + sizeof(word) <= size; at += sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		visit(word, size == sizeof(word), data);
	}
}

void gb_launch_words(const struct gb_launch *launch, const struct gb_signature *signature,
		     void (*visit)(CUdeviceptr word, bool alone, void *data), void *data)
{
	const char *buffer = NULL;
	size_t size = 0;

	for (size_t i = 0; launch->params && i < signature->count; i++)
		visit_words(launch->params[i], signature->params[i].size, visit, data);

	for (void **extra = launch->extra; extra && *extra; extra += 2) {
		if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
			buffer = extra[1];
		else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
			size = *(size_t *)extra[1];
	}
	visit_words(buffer, size, visit, data);
}
