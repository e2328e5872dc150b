#include "accel/launch.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Of a launch that is made again, on the stack. Most drivers allow a kernel no more bytes. */
#define MAX_PARAM_BYTES 4096
#define MAX_PARAMS 96
#define MAX_ATTRS 8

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

static CUresult get_param(CUfunction func, bool is_kernel, size_t index, struct gb_param *param)
{
	if (is_kernel)
		return gb_cu.cuKernelGetParamInfo((CUkernel)func, index, &param->offset,
						  &param->size);
	return gb_cu.cuFuncGetParamInfo(func, index, &param->offset, &param->size);
}

/* Only a mangled name includes the parameters. Many different kernels of Triton's share a name. */
static bool still_holds(const struct gb_signature *signature, const char *name, bool is_kernel)
{
	struct gb_param param;

	if (strcmp(signature->name, name) != 0)
		return false;
	if (starts_with(name, "_Z"))
		return true;
	for (size_t i = 0; i < signature->count; i++)
		if (get_param(signature->func, is_kernel, i, &param) ||
		    param.offset != signature->params[i].offset ||
		    param.size != signature->params[i].size)
			return false;
	return get_param(signature->func, is_kernel, signature->count, &param) ==
	       CUDA_ERROR_INVALID_VALUE;
}

static bool read_params(struct gb_signature *signature, bool is_kernel)
{
	for (;;) {
		struct gb_param param, *grown;
		CUresult err = get_param(signature->func, is_kernel, signature->count, &param);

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

static struct gb_signature *learn(struct gb_signatures *known, CUfunction func, const char *name,
				  bool is_kernel)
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
	return signature;
}

static struct gb_signature *signature_of(struct gb_signatures *known, CUfunction func)
{
	struct gb_signature key = { .func = func }, **node, *stale;
	bool is_kernel;
	const char *name = func ? name_of(func, &is_kernel) : NULL;

	if (!name)
		return NULL;
	node = tfind(&key, &known->root, by_handle);
	if (node && still_holds(*node, name, is_kernel))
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

static size_t param_bytes(const struct gb_signature *signature)
{
	size_t end = 0;

	for (size_t i = 0; i < signature->count; i++)
		end = max_size(end, signature->params[i].offset + signature->params[i].size);
	return end;
}

bool gb_call_read(struct gb_call *call, struct gb_signatures *known, const struct gb_launch *launch)
{
	size_t size = 0;

	*call = (struct gb_call){ launch, signature_of(known, launch->func), NULL };
	if (!call->signature || launch->params)
		return call->signature;
	for (void **extra = launch->extra; extra && *extra; extra += 2) {
		if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
			call->packed = extra[1];
		else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
			size = *(size_t *)extra[1];
	}
	return !call->signature->count || (call->packed && size >= param_bytes(call->signature));
}

static const char *param_of(const struct gb_call *call, size_t index)
{
	return call->packed ? call->packed + call->signature->params[index].offset :
			      call->launch->params[index];
}

bool gb_call_next_word(const struct gb_call *call, struct gb_word *word)
{
	for (; word->param < call->signature->count; word->param++, word->end = 0) {
		size_t size = call->signature->params[word->param].size;
		const char *bytes = param_of(call, word->param);

		word->alone = size == sizeof(word->value);
		while (bytes && word->end + sizeof(word->value) <= size) {
			memcpy(&word->value, bytes + word->end, sizeof(word->value));
			word->end += sizeof(word->value);
			if (word->value)
				return true;
		}
	}
	return false;
}

bool gb_call_can_launch(const struct gb_call *call)
{
	const struct gb_launch *launch = call->launch;

	for (size_t i = 0; i < call->signature->count; i++)
		if (!param_of(call, i))
			return false;
	return !launch->cooperative && launch->config.numAttrs <= MAX_ATTRS &&
	       call->signature->count <= MAX_PARAMS &&
	       param_bytes(call->signature) <= MAX_PARAM_BYTES;
}

CUresult gb_call_launch(const struct gb_call *call, struct gb_variant variant)
{
	const struct gb_signature *signature = call->signature;
	CUlaunchConfig config = call->launch->config;
	_Alignas(16) char bytes[MAX_PARAM_BYTES];
	CUlaunchAttribute attrs[MAX_ATTRS];
	void *params[MAX_PARAMS];

	for (size_t i = 0; i < signature->count; i++)
		params[i] = memcpy(bytes + signature->params[i].offset, param_of(call, i),
				   signature->params[i].size);
	gb_for_each_word(word, call) {
		CUdeviceptr value = variant.change(&word, variant.data);

		memcpy((char *)params[word.param] + word.end - sizeof(value), &value,
		       sizeof(value));
	}

	/* A kernel that starts early may read its weights before the shim's copy has ended. */
	for (unsigned int i = 0; i < config.numAttrs; i++) {
		attrs[i] = config.attrs[i];
		if (attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
		    !variant.may_start_early)
			attrs[i].value.programmaticStreamSerializationAllowed = 0;
	}
	config.attrs = config.numAttrs ? attrs : NULL;
	config.hStream = variant.stream;
	return gb_cu.cuLaunchKernelEx(&config, call->launch->func, params, NULL);
}
