/* Modules and libraries. Of their PTX, only the .entry declarations are read. */
#include "sim/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/loader.h"
#include "sim/work.h"

#define BLANKS " \t\r\n"
#define MAX_PARAM_BYTES 4096

/* A CUmodule or a CUlibrary. */
struct module {
	struct sim_object object;
	CUcontext ctx; /* NULL for a library */
	size_t count;
	struct sim_kernel *kernels;
};

/* Reads one declaration: ".param .u32 name" or ".param .align 8 .b8 name[32]". */
static bool add_param(struct sim_signature *signature, char *text)
{
	size_t align = 0, unit = 0, count = 1, offset;
	char *rest, *word;

	while ((word = strtok_r(text, BLANKS, &rest))) {
		text = NULL;
		/* After the type, .align describes what a pointer points to. */
		if (!strcmp(word, ".align") && !unit)
			align = strtoul(rest, NULL, 10);
		else if (word[0] == '.' && word[1] && strchr("bsuf", word[1]) && !unit)
			unit = strtoul(word + 2, NULL, 10) / 8;
		else if (strchr(word, '['))
			count = strtoul(strchr(word, '[') + 1, NULL, 10);
	}
	if (!unit || signature->count == SIM_MAX_PARAMS)
		return false;
	offset = round_up(signature->size, align ? align : unit);
	if (count > MAX_PARAM_BYTES || offset + unit * count > MAX_PARAM_BYTES)
		return false;
	signature->params[signature->count].offset = (uint16_t)offset;
	signature->params[signature->count++].size = (uint16_t)(unit * count);
	signature->size = (unsigned int)(offset + unit * count);
	return true;
}

static char *copy_text(const char *text, size_t length)
{
	return memcpy(sim_zalloc(length + 1), text, length);
}

static void find_host_code(struct sim_kernel *kernel)
{
	size_t size = strlen(kernel->name) + sizeof("_host");
	char *name = sim_zalloc(size);

	snprintf(name, size, "%s_host", kernel->name);
	kernel->signature.by_value = gb_lookup_near((void *)find_host_code, kernel->name);
	kernel->signature.by_pointers = gb_lookup_near((void *)find_host_code, name);
	free(name);
}

/* @text follows ".entry". */
static bool read_entry(struct sim_kernel *kernel, const char *text)
{
	char *params, *rest, *param;
	bool ok = true;

	text += strspn(text, BLANKS);
	kernel->name = copy_text(text, strcspn(text, "(" BLANKS));
	find_host_code(kernel);
	text = strchr(text, '(');
	if (!text || !strchr(text, ')'))
		return false;
	params = copy_text(text + 1, strcspn(text + 1, ")"));
	for (param = strtok_r(params, ",", &rest); ok && param; param = strtok_r(NULL, ",", &rest))
		if (param[strspn(param, BLANKS)])
			ok = add_param(&kernel->signature, param);
	free(params);
	return ok;
}

static void unload(struct module *module)
{
	for (size_t i = 0; i < module->count; i++)
		free(module->kernels[i].name);
	free(module->kernels);
	sim_object_free(module);
}

static CUresult load(struct module **out, enum sim_kind kind, const char *text, CUcontext ctx)
{
	struct module *module;

	if (!text)
		return CUDA_ERROR_INVALID_VALUE;
	if (!strstr(text, ".version"))
		return CUDA_ERROR_INVALID_IMAGE;
	module = sim_object_new(kind, sizeof(*module), false);
	module->ctx = ctx;
	while ((text = strstr(text, ".entry"))) {
		struct sim_kernel *kernel;

		text += strlen(".entry");
		module->kernels = sim_resize(module->kernels, ++module->count * sizeof(*kernel));
		kernel = &module->kernels[module->count - 1];
		*kernel = (struct sim_kernel){ .ctx = ctx };
		if (!read_entry(kernel, text)) {
			unload(module);
			return CUDA_ERROR_INVALID_PTX;
		}
	}
	*out = module;
	return CUDA_SUCCESS;
}

static CUresult find_named(struct sim_kernel **out, enum sim_kind kind, const void *handle,
			   const char *name)
{
	struct module *module = sim_object_find(kind, handle);

	if (!module || !name)
		return name ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < module->count; i++) {
		if (!strcmp(module->kernels[i].name, name)) {
			*out = &module->kernels[i];
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_NOT_FOUND;
}

static const struct sim_kernel *find_in(enum sim_kind kind, const void *handle)
{
	sim_for_each(struct module, module, kind)
		for (size_t i = 0; i < module->count; i++)
			if (handle == &module->kernels[i])
				return handle;
	return NULL;
}

const struct sim_kernel *sim_kernel_find(const void *handle)
{
	const struct sim_kernel *kernel = find_in(SIM_OBJECT_MODULE, handle);

	return kernel ? kernel : find_in(SIM_OBJECT_LIBRARY, handle);
}

static CUcontext *loaded_entry(struct sim_kernel *kernel, CUcontext ctx)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernel->loaded_in); i++)
		if (kernel->loaded_in[i] == ctx)
			return &kernel->loaded_in[i];
	return NULL;
}

void sim_kernel_load(const void *handle, CUcontext ctx)
{
	struct sim_kernel *kernel = (struct sim_kernel *)find_in(SIM_OBJECT_LIBRARY, handle);
	CUcontext *vacant =
		kernel && !loaded_entry(kernel, ctx) ? loaded_entry(kernel, NULL) : NULL;

	if (!vacant || !sim_settings()->loads_wait)
		return;
	*vacant = ctx;
	sim_run_context(ctx);
}

void sim_drop_modules(CUcontext ctx)
{
	sim_for_each(struct module, library, SIM_OBJECT_LIBRARY)
		for (size_t i = 0; i < library->count; i++)
			if (loaded_entry(&library->kernels[i], ctx))
				*loaded_entry(&library->kernels[i], ctx) = NULL;
	sim_for_each(struct module, module, SIM_OBJECT_MODULE)
		if (module->ctx == ctx)
			unload(module);
}

/* Loading waits for all the work of the context. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	SIM_ENTER(SIM_CONTEXT | SIM_CREATES);
	struct module *loaded;
	CUresult err = module ? load(&loaded, SIM_OBJECT_MODULE, image, sim_context()) :
				CUDA_ERROR_INVALID_VALUE;

	if (err)
		return err;
	*module = (CUmodule)loaded;
	sim_run_context(sim_context());
	return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit,
			   void **jit_values, unsigned int jit_count, CUlibraryOption *options,
			   void **values, unsigned int count)
{
	SIM_ENTER(SIM_CREATES);
	struct module *loaded;
	CUresult err;

	if (!library || (jit_count && (!jit || !jit_values)) || (count && (!options || !values)))
		return CUDA_ERROR_INVALID_VALUE;
	err = load(&loaded, SIM_OBJECT_LIBRARY, image, NULL);
	if (!err)
		*library = (CUlibrary)loaded;
	return err;
}

static CUresult wait_and_unload(struct module *module)
{
	if (!module)
		return CUDA_ERROR_INVALID_HANDLE;
	sim_run_context(module->ctx ? module->ctx : sim_context());
	unload(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE | SIM_INFALLIBLE);

	return wait_and_unload(sim_object_find(SIM_OBJECT_MODULE, module));
}

CUresult cuLibraryUnload(CUlibrary library)
{
	SIM_ENTER(SIM_UNSAFE | SIM_INFALLIBLE);

	return wait_and_unload(sim_object_find(SIM_OBJECT_LIBRARY, library));
}

CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_kernel *kernel;
	CUresult err =
		f ? find_named(&kernel, SIM_OBJECT_MODULE, module, name) : CUDA_ERROR_INVALID_VALUE;

	if (!err)
		*f = (CUfunction)kernel;
	return err;
}

CUresult cuLibraryGetKernel(CUkernel *k, CUlibrary library, const char *name)
{
	SIM_ENTER(0);
	struct sim_kernel *kernel;
	CUresult err = k ? find_named(&kernel, SIM_OBJECT_LIBRARY, library, name) :
			   CUDA_ERROR_INVALID_VALUE;

	if (!err)
		*k = (CUkernel)kernel;
	return err;
}

static _Thread_local bool names_hidden;

void sim_hide_kernels(bool hidden)
{
	names_hidden = hidden;
}

static CUresult get_name(const char **name, const struct sim_kernel *kernel)
{
	if (names_hidden)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (!kernel || !name)
		return name ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
	*name = kernel->name;
	return CUDA_SUCCESS;
}

static CUresult get_param(const struct sim_kernel *kernel, size_t index, size_t *offset,
			  size_t *size)
{
	if (!kernel)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!offset || index >= kernel->signature.count)
		return CUDA_ERROR_INVALID_VALUE;
	*offset = kernel->signature.params[index].offset;
	if (size)
		*size = kernel->signature.params[index].size;
	return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction f)
{
	SIM_ENTER(0);

	return get_name(name, find_in(SIM_OBJECT_MODULE, f));
}

CUresult cuKernelGetName(const char **name, CUkernel k)
{
	SIM_ENTER(0);

	return get_name(name, find_in(SIM_OBJECT_LIBRARY, k));
}

CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t *offset, size_t *size)
{
	SIM_ENTER(0);

	return get_param(find_in(SIM_OBJECT_MODULE, f), index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel k, size_t index, size_t *offset, size_t *size)
{
	SIM_ENTER(0);

	return get_param(find_in(SIM_OBJECT_LIBRARY, k), index, offset, size);
}
